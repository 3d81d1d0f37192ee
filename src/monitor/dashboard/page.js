// What a rig's page and the pool's have in common: polling the API, the header and the tiles.

import { badge, byId, element, fill } from './dom.js';
import { keepingPlace } from './events.js';
import { MISSING, dotted, duration, moment, scaled } from './format.js';

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;

let rig = location.host;
// By the browser's clock, in seconds since 1970.
let lastContact = null;

function showHealth(health, problem, rate) {
  document.title = dotted(rig, health, rate, 'hashloom');
  fill(byId('rig'), rig);
  fill(byId('health'), badge(health));
  byId('problem').hidden = !problem;
  fill(byId('problem'), problem && problem[0].toUpperCase() + problem.slice(1));
}

// `calm` is the state to show while it is healthy.
export function showHeader(status, name, calm) {
  rig = name || location.host;
  showHealth(status.healthy ? calm : 'unhealthy', status.problem, scaled(status.hashes_per_second));
  fill(byId('about'), dotted(`up ${duration(status.uptime_seconds)}`, `hashloom ${status.version}`));
}

export const tile = (name, figure, note) =>
  element('div', 'panel', element('h2', 'muted', name), element('p', 'figure', figure ?? MISSING), element('p', 'muted', note));

// Calls `show` with each new status.
export async function follow(show) {
  const status = await fetch('api/status', { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  setTimeout(follow, POLL_MS, show);
  document.body.classList.toggle('out-of-date', !status);
  if (status) {
    lastContact = Date.now() / 1000;
    keepingPlace(() => show(status));
  } else {
    const since = lastContact && `No answer from the daemon since ${moment(lastContact)}. The figures below are from then.`;
    keepingPlace(() => showHealth('unreachable', since ?? 'The daemon does not answer.'));
  }
}
