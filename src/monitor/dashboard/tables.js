// The tables of pools and devices.

import { badge, byId, element, fill, withAttributes } from './dom.js';
import { MISSING, count, delay, difficulty, digits, dotted, duration, moment, scaled, tone, withUnit } from './format.js';

// `columns` maps each title to what a cell holds. One that no item has a figure for is left out.
// On a narrow screen each row is a card, and each cell shows its title.
export function showTable(id, kind, items, describe, columns) {
  const shown = Object.entries(columns).filter(([, value]) => items.some((item) => value(item) != null));
  const cell = (item) => ([title, value]) =>
    withAttributes(element('td', title === 'Rate' ? 'figure' : '', value(item) ?? MISSING), { 'data-title': title });
  const row = (item, place) => element('tr', kind.toLowerCase(),
    withAttributes(element('th', '', ...describe(item, place)), { scope: 'row' }), ...shown.map(cell(item)));
  const titles = [kind, ...shown.map(([title]) => title)].map((title) => element('th', '', title));
  fill(byId(id), element('thead', '', element('tr', '', ...titles)), element('tbody', '', ...items.map(row)));
}

const note = (state, text) => element('p', `note ${tone(state)}`, text);

export const shareColumns = (sharesOf) => ({
  Accepted: (item) => count(sharesOf(item).accepted),
  Rejected: (item) => count(sharesOf(item).rejected),
  Stale: (item) => count(sharesOf(item).stale),
});

// The first cell of a pool's or a node's row.
export function describeUpstream({ problem, time: now }) {
  const isInBanner = (url, error) => problem?.includes(`${url}: ${error.split('; ')[0]}`);
  return ({ url, user, algorithm, last_error: error, down_since: since }, place) => [
    element('b', '', ...url.split(/(?<=\/\/)/).flatMap((part) => [part, element('wbr')])),
    element('p', 'muted', dotted(place > 0 && 'backup', user, algorithm)),
    since != null && note('down', `Down since ${moment(since)} (${duration(now - since)})`),
    // The banner may have said it already.
    error && !isInBanner(url, error) && note('error', error),
  ];
}

export function showPools(status) {
  byId('pools-panel').hidden = status.pools.length === 0;
  showTable('pools', 'Pool', status.pools, describeUpstream(status), {
    State: (pool) => badge(pool.unpaid && pool.state === 'mining' ? 'unpaid' : pool.state),
    Latency: (pool) => delay(pool.latency_seconds) ?? MISSING,
    Difficulty: (pool) => difficulty(pool.difficulty) ?? MISSING,
    ...shareColumns((pool) => pool.shares),
  });
}

function tuningNote(tuning) {
  if (tuning?.state === 'racing') return 'tuning…';
  if (tuning?.state === 'plain') return 'plain code, after faults';
  if (!['tuned', 'cached'].includes(tuning?.state)) return null;
  const measure = tuning.goal === 'efficiency' ? ' per joule' : '';
  return tuning.gain > 0 ? `tuned +${digits(100 * tuning.gain, 2)}\u00a0%${measure}` : 'tuned';
}

export function showDevices({ devices, nano, paused }) {
  const describe = ({ id, name, pci, state, tuning, faults, last_fault: fault }) => [
    element('b', '', id),
    element('span', 'muted', ` ${dotted(name, pci, tuningNote(tuning))}`),
    state === 'paused' && !paused && note(state, 'Too hot: it resumes once it has cooled'),
    fault && note(tone(state) === 'bad' ? state : 'past', `${faults === 1 ? '1 fault' : `${count(faults)} faults, the last`}: ${fault}`),
  ];
  showTable('devices', 'Device', devices, describe, {
    State: (device) => badge(device.state),
    Rate: (device) => scaled(device.hashes_per_second),
    Temp: (device) => withUnit(device.temperature_celsius, '°C'),
    Fan: (device) => withUnit(device.fan_percent, '%'),
    Clock: (device) => withUnit(device.core_clock_mhz, 'MHz'),
    Power: (device) => withUnit(device.power_watts, 'W'),
    Efficiency: (device) => scaled(device.hashes_per_joule, 'H/J', 3),
    ...(nano ? {} : shareColumns((device) => device)),
  });
}
