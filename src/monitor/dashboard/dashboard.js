'use strict';

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
const MISSING = '–';

// The colour of each state, outcome and log level. The rest are calm.
const TONES = {
  good: ['searching', 'mining', 'accepted', 'generated'],
  warn: ['paused', 'preparing', 'connecting', 'stale', 'timed_out', 'warn'],
  bad: ['set-aside', 'failed', 'down', 'rejected', 'refused', 'error'],
};
const SHARE_OUTCOMES = ['accepted', 'rejected', 'stale', 'unanswered', 'dropped'];
const REQUEST_OUTCOMES = ['generated', 'cancelled', 'abandoned', 'timed_out', 'refused'];

let latest = null;
let pointerX = null;

const byId = (id) => document.getElementById(id);
const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? 'calm';
const words = (name) => name.replace(/[-_]/g, ' ');
const count = (number) => number.toLocaleString();
const digits = (number, most) => number.toLocaleString([], { maximumSignificantDigits: most });
const withUnit = (number, unit) => (number == null ? null : `${Math.round(number)} ${unit}`);
const milliseconds = (seconds) => (seconds == null ? MISSING : `${digits(seconds * 1e3, 3)} ms`);

function scaled(number, unit = 'H/s', most = 4) {
  const step = Math.max(0, Math.min(5, Math.floor(Math.log10(number) / 3)));
  return `${digits(number / 1000 ** step, most)} ${['', 'k', 'M', 'G', 'T', 'P'][step]}${unit}`;
}

function difficulty(number) {
  if (number == null) return MISSING;
  return number < 1e-3 || number >= 1e6 ? number.toExponential(1) : digits(number, 3);
}

function duration(seconds) {
  const whole = seconds < 300 ? Math.round(seconds) : 60 * Math.round(seconds / 60);
  const parts = [[whole / 86400, 'd'], [(whole / 3600) % 24, 'h'], [(whole / 60) % 60, 'min'], [whole % 60, 's']];
  const first = parts.findIndex(([amount]) => amount >= 1);
  if (first < 0) return '0 s';
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount >= 1);
  return shown.map(([amount, unit]) => `${Math.floor(amount)} ${unit}`).join(' ');
}

// Strings become text nodes and never markup: pools and config files supply them.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function shape(tag, attributes, text = '') {
  const node = document.createElementNS(byId('chart').namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// Leaves a child alone if it has not changed, so that text can be selected and copied.
function fill(id, nodes) {
  const parent = byId(id);
  nodes.forEach((node, place) => {
    const old = parent.children[place];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.children.length > nodes.length) parent.lastElementChild.remove();
}

const badge = (state) => element('span', `badge ${tone(state)}`, words(state));

function facts(values) {
  const known = Object.entries(values).filter(([, value]) => value != null);
  const fact = ([name, value]) => element('div', '', element('dt', '', name), element('dd', '', value));
  return element('dl', 'facts', ...known.map(fact));
}

function showHealth(label, problem) {
  byId('health').textContent = label;
  byId('health').className = `badge ${problem ? 'bad' : 'good'}`;
  byId('problem').hidden = !problem;
  if (byId('problem').textContent !== problem) byId('problem').textContent = problem;
}

function showTiles(status) {
  const { shares, nano, job_switch: delay } = status;
  const tile = (name, figure, note) =>
    element('div', 'panel', element('h2', 'muted', name), element('p', 'figure', figure), element('p', 'muted', note));
  const tiles = [tile('Measured rate', scaled(status.hashes_per_second), `${scaled(status.mean_hashes_per_second)} mean`)];
  if (nano) {
    tiles.push(tile('Proofs generated', count(nano.requests.generated), `${count(nano.waiting)} waiting`));
    if (nano.request_time) {
      const { median_seconds: median, p99_seconds: p99 } = nano.request_time;
      tiles.push(tile('Request time', milliseconds(median), `median; ${milliseconds(p99)} p99`));
    }
  } else if (shares.accepted > 0) {
    const ratio = (100 * status.implied_hashes_per_second) / status.mean_hashes_per_second;
    const note = `${Math.round(ratio)} ± ${digits(100 / Math.sqrt(shares.accepted), 1)} % of mean`;
    tiles.push(tile('Implied by shares', scaled(status.implied_hashes_per_second), note));
  } else {
    tiles.push(tile('Implied by shares', MISSING, 'none accepted yet'));
  }

  // A card with two workers is listed twice, but draws its power once.
  const metered = status.devices.filter((device) => device.power_watts != null);
  const cards = new Map(metered.map((device) => [device.pci ?? device.uuid, device.power_watts]));
  const watts = [...cards.values()].reduce((sum, power) => sum + power, 0);
  const meteredRate = metered.reduce((sum, device) => sum + device.hashes_per_second, 0);
  tiles.push(watts > 0
    ? tile('Power', withUnit(watts, 'W'), scaled(meteredRate / watts, 'H/J', 3))
    : tile('Time mining', duration(status.mining_seconds), `${scaled(status.hashes, 'H', 3)} in all`));
  tiles.push(tile('Job switch, p99', milliseconds(delay?.p99_seconds), delay ? `median ${milliseconds(delay.median_seconds)}` : 'none yet'));
  fill('tiles', tiles);
}

// The first round number that is at least `value`.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((factor) => factor * power >= value);
}

function showChart({ history, nano, uptime_seconds: now }) {
  const series = [['measured', 'hashes_per_second', 'measured']];
  if (!nano) series.push(['implied', 'implied_hashes_per_second', 'implied by shares']);
  byId('legend-implied').hidden = Boolean(nano);

  const { width, height } = byId('chart').getBoundingClientRect();
  const [left, top, bottom] = [66, 8, height - 20];
  const highest = (key) => Math.max(0, ...history.map((point) => point[key]));
  // A lucky share early on must not flatten the measured line.
  const measured = highest('hashes_per_second');
  const step = roundUp(Math.max(1, (1.05 * measured) / 4, Math.min(highest('implied_hashes_per_second'), 1.5 * measured) / 4));
  const end = history.at(-1)?.uptime_seconds ?? now;
  const span = Math.max(30, end - (history[0]?.uptime_seconds ?? end));
  const x = (point) => width - ((width - left) * (end - point.uptime_seconds)) / span;
  const y = (rate) => bottom - (bottom - top) * Math.min(1, rate / (4 * step));
  const trace = (key) => history.map((point) => `${x(point).toFixed(1)},${y(point[key]).toFixed(1)}`).join(' ');

  const shapes = [0, 1, 2, 3, 4].flatMap((line) => [
    shape('line', { x1: left, x2: width, y1: y(line * step), y2: y(line * step) }),
    shape('text', { x: left - 8, y: y(line * step) + 4, 'text-anchor': 'end' }, scaled(line * step, 'H/s', 3)),
  ]);
  for (const [part, anchor] of [[1, 'start'], [0.5, 'middle'], [0, 'end']]) {
    const place = { x: width - part * (width - left), y: height - 3, 'text-anchor': anchor };
    shapes.push(shape('text', place, part ? `${duration(part * span)} ago` : 'now'));
  }
  let pointed = null;
  if (history.length > 0) {
    shapes.push(shape('polygon', { points: `${x(history[0])},${bottom} ${trace('hashes_per_second')} ${width},${bottom}` }));
    shapes.push(...series.map(([name, key]) => shape('polyline', { class: name, points: trace(key) })).reverse());
    if (pointerX != null) {
      pointed = history.find((point) => x(point) >= pointerX) ?? history.at(-1);
      shapes.push(shape('line', { class: 'cursor', x1: x(pointed), x2: x(pointed), y1: top, y2: bottom }));
    }
  }
  for (const [name, key, label] of series) {
    byId(`legend-${name}`).textContent = pointed ? `${label} ${scaled(pointed[key])}` : label;
  }
  fill('chart', shapes);
}

function showOutcomes({ nano, shares }) {
  const [names, counts] = nano ? [REQUEST_OUTCOMES, nano.requests] : [SHARE_OUTCOMES, shares];
  byId('outcomes-title').textContent = nano ? 'Requests' : 'Shares';
  fill('outcomes-bar', names.filter((name) => counts[name] > 0).map((name) => {
    const part = element('span', tone(name));
    part.style.flexGrow = counts[name];
    return part;
  }));
  const commonest = Object.entries(shares.reject_reasons).sort((a, b) => b[1] - a[1]).slice(0, 3);
  const reasons = commonest.map(([reason, times]) => element('li', 'reason muted', reason, element('b', '', count(times))));
  fill('outcomes', names.flatMap((name) => [
    element('li', '', element('span', `dot ${tone(name)}`), words(name), element('b', '', count(counts[name]))),
    ...(name === 'rejected' ? reasons : []),
  ]));
}

function deviceCard(device) {
  return element('article', 'panel device',
    element('div', 'heading', element('h3', '', device.id), badge(device.state)),
    element('p', 'muted', [device.name, device.pci].filter(Boolean).join(' · ')),
    element('p', 'figure', scaled(device.hashes_per_second)),
    facts({
      Temperature: withUnit(device.temperature_celsius, '°C') ?? MISSING,
      Power: withUnit(device.power_watts, 'W') ?? MISSING,
      Fan: withUnit(device.fan_percent, '%'),
      Clock: withUnit(device.core_clock_mhz, 'MHz'),
      Hits: count(device.hits),
      Faults: count(device.faults),
    }),
    device.last_fault && element('p', `note ${tone(device.state) === 'bad' ? 'bad' : 'calm'}`, `Last fault: ${device.last_fault}`));
}

function poolRow(pool) {
  return element('li', '',
    badge(pool.state),
    element('div', '',
      element('h3', '', pool.url),
      element('p', 'muted', [pool.user, pool.algorithm].filter(Boolean).join(' · ')),
      pool.last_error && element('p', `note ${pool.state === 'down' ? 'bad' : 'calm'}`, `Last error: ${pool.last_error}`)),
    facts({
      Latency: milliseconds(pool.latency_seconds),
      Difficulty: difficulty(pool.difficulty),
      Accepted: count(pool.shares.accepted),
      Rejected: count(pool.shares.rejected),
    }));
}

function eventRow({ time, level, message }) {
  const when = new Date(time * 1000);
  const isToday = when.toDateString() === new Date().toDateString();
  const text = when.toLocaleString([], { dateStyle: isToday ? undefined : 'short', timeStyle: 'medium', hourCycle: 'h23' });
  return element('li', level === 'info' ? '' : tone(level), element('time', 'muted', text), element('span', '', message));
}

function show(status) {
  document.title = `${scaled(status.hashes_per_second)} · hashloom`;
  const algorithm = status.nano ? 'Nano work server' : status.algorithm;
  byId('about').textContent = [algorithm, `up ${duration(status.uptime_seconds)}`, status.version].filter(Boolean).join(' · ');
  showHealth(status.healthy ? 'healthy' : 'unhealthy', status.problem ?? '');
  showTiles(status);
  showOutcomes(status);
  showChart(status);
  fill('devices', status.devices.map(deviceCard));
  byId('pools-panel').hidden = status.pools.length === 0;
  fill('pools', status.pools.map(poolRow));
  fill('events', status.events.map(eventRow));
}

async function poll() {
  const status = await fetch('api/status', { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  setTimeout(poll, POLL_MS);
  document.body.classList.toggle('out-of-date', !status);
  if (status) {
    latest = status;
    show(status);
  } else {
    document.title = 'unreachable · hashloom';
    showHealth('unreachable', 'The daemon does not answer. These are the last figures that it gave.');
  }
}

function redraw(x) {
  pointerX = x;
  if (latest) showChart(latest);
}

byId('chart').addEventListener('pointermove', (event) => redraw(event.clientX - event.currentTarget.getBoundingClientRect().left));
byId('chart').addEventListener('pointerleave', () => redraw(null));
window.addEventListener('resize', () => redraw(null));
poll();
