// The top of a rig's page: the pool, the totals and the outcomes.

import { showChart } from './chart.js';
import { badge, byId, element, fill } from './dom.js';
import { showEvents } from './events.js';
import { MISSING, count, delay, difficulty, digits, duration, moment, scaled, tone, withUnit, words } from './format.js';
import { follow, showHeader, tile } from './page.js';
import { showDevices, showPools } from './tables.js';

const SHARE_OUTCOMES = ['accepted', 'rejected', 'stale', 'unanswered', 'dropped'];
const REQUEST_OUTCOMES = ['generated', 'cancelled', 'abandoned', 'timed_out', 'refused'];

function describeWork({ nano, pools, paused }) {
  if (paused) return ['Paused by a request to the API, until one resumes it'];
  if (nano) return ['Serving Nano work on ', element('b', '', nano.listen.join(', '))];
  const mined = pools.find((pool) => pool.state === 'mining');
  if (!mined) return ['No pool is being mined'];
  const since = pools[0].down_since;
  const backup = [' ', badge('backup'), since != null && element('span', 'muted', ` The first pool has been down since ${moment(since)}`)];
  return [`Mining ${mined.algorithm} on `, element('b', '', mined.url), ...(mined === pools[0] ? [] : backup)];
}

function powerTile(status) {
  if (status.power_watts != null) return tile('Power', withUnit(status.power_watts, 'W'), scaled(status.hashes_per_joule, 'H/J', 3));
  return tile('Time searching', duration(status.mining_seconds), `${scaled(status.hashes, 'H', 3)} in all`);
}

function impliedTile({ shares, implied_hashes_per_second: implied, mean_hashes_per_second: mean }) {
  const name = 'Implied by shares';
  if (implied === 0 || mean === 0) return tile(name, null, 'none accepted yet');
  const percent = (100 * implied) / mean;
  const luck = digits(percent / Math.sqrt(shares.accepted), 1);
  return tile(name, scaled(implied), `lifetime: ${percent < 10 ? digits(percent, 2) : Math.round(percent)} ± ${luck} % of mean`);
}

// On a wide screen, the panel of shares is in sight.
function acceptedTile({ shares }) {
  const node = tile('Accepted shares', count(shares.accepted), `${count(shares.rejected)} rejected, ${count(shares.stale)} stale`);
  node.classList.add('narrow-only');
  return node;
}

function minerTiles(status) {
  const { job_switch: jobSwitch, hashes_per_second: rate } = status;
  const mined = status.pools.find((pool) => pool.state === 'mining');
  const seconds = mined && rate > 0 ? mined.share_hashes / rate : null;
  const wait = seconds && `a ${mined.next_block ? 'block' : 'share'} in about ${seconds < 10 ? delay(Number(seconds.toPrecision(2))) : duration(seconds)}`;
  return [
    acceptedTile(status),
    impliedTile(status),
    powerTile(status),
    tile('Difficulty', difficulty(mined?.difficulty), wait),
    tile('Job switch, p99', delay(jobSwitch?.p99_seconds), jobSwitch ? `median ${delay(jobSwitch.median_seconds)}` : 'none yet'),
  ];
}

function nanoTiles(status) {
  const { request_time: time, waiting, waiting_precache: ahead, requests } = status.nano;
  return [
    tile('Request time', delay(time?.median_seconds), time ? `median; p99 ${delay(time.p99_seconds)}` : 'none yet'),
    tile('Waiting requests', count(waiting), `${count(ahead)} to make ahead`),
    tile('Failed requests', count(requests.timed_out + requests.refused), `${count(requests.timed_out)} timed out, ${count(requests.refused)} refused`),
    powerTile(status),
  ];
}

function showOutcomes({ nano, shares, blocks_per_day: blocks, coins_per_day: coins }) {
  const [names, counts] = nano ? [REQUEST_OUTCOMES, nano.requests] : [SHARE_OUTCOMES, shares];
  fill(byId('outcomes-title'), nano ? 'Requests' : 'Shares');
  fill(byId('outcomes-bar'), ...names.filter((name) => counts[name] > 0).map((name) => {
    const part = element('span', tone(name));
    part.style.flexGrow = counts[name];
    return part;
  }));
  const row = (className, figure, ...label) => element('li', className, ...label, element('b', '', figure));
  const commonest = Object.entries(shares.reject_reasons).sort((a, b) => b[1] - a[1]).slice(0, 3);
  const others = nano
    ? { 'from the cache': count(nano.cache_hits), malformed: count(nano.malformed), forbidden: count(nano.forbidden) }
    : { 'best share': difficulty(shares.best_difficulty) ?? MISSING, 'blocks found': count(shares.blocks) };
  if (blocks) others['expected blocks a day'] = difficulty(blocks);
  if (coins) others['expected coins a day'] = difficulty(coins);
  fill(byId('outcomes'),
    ...names.flatMap((name) => [
      row('', count(counts[name]), element('span', `dot ${tone(name)}`), words(name)),
      ...(name === 'rejected' ? commonest.map(([reason, times]) => row('reason muted', count(times), reason)) : []),
    ]),
    ...Object.entries(others).map(([name, figure]) => row(figure === '0' ? 'muted' : '', figure, name)));
}

function show(status) {
  const rate = scaled(status.hashes_per_second);
  showHeader(status, status.rig, status.paused ? 'paused' : 'healthy');
  fill(byId('work'), ...describeWork(status));
  fill(byId('tiles'),
    tile('Rate, last 10 s', rate, `lifetime mean ${scaled(status.mean_hashes_per_second)}`),
    ...(status.nano ? nanoTiles(status) : minerTiles(status)));
  showOutcomes(status);
  byId('legend-implied').hidden = Boolean(status.nano);
  showChart(status);
  showPools(status);
  showDevices(status);
  showEvents(status.events);
}

follow(show);
