// The built-in pool's page: the totals, the workers, the nodes and the blocks.

import { showChart } from './chart.js';
import { badge, byId, element, fill } from './dom.js';
import { showEvents } from './events.js';
import { MISSING, count, dotted, duration, moment, scaled } from './format.js';
import { follow, showHeader, tile } from './page.js';
import { describeUpstream, showTable, shareColumns } from './tables.js';

// More rows would take too long to bring up to date each second.
const MAX_ROWS = 500;
const PAYS = {
  test: 'The jobs are random, and pay nobody.',
  'one-address': 'Every block pays the pool’s address.',
  'each-miner': 'A block pays the address that its finder logged in with.',
};
// So that rig2 comes before rig10.
const byName = new Intl.Collator([], { numeric: true }).compare;

let latest = null;

function tiles({ hashes_per_second: rate, workers, shares, blocks, next_block: next, mode }) {
  const online = workers.filter((worker) => worker.connections > 0).length;
  const wait = next && rate > 0 && `a block in about ${duration(Math.max(1, next.hashes / rate))}`;
  return [
    tile('Total rate', scaled(rate), 'by recent shares'),
    tile('Workers online', count(online), `${count(workers.length - online)} offline`),
    tile('Accepted shares', count(shares.accepted), `${count(shares.rejected)} rejected, ${count(shares.stale)} stale`),
    tile('Accepted blocks', mode === 'test' ? null : count(blocks.accepted), mode === 'test' ? 'there is no node' : `of ${count(blocks.found)} found`),
    tile('Next height', next && count(next.height), wait),
  ];
}

function showWorkers() {
  if (!latest) return;
  const { workers, time: now, mode } = latest;
  const wanted = byId('find').value.trim().toLowerCase();
  const isOnline = (worker) => worker.connections > 0;
  // A rig that has gone is what its owner looks for.
  const shown = workers.filter(({ name }) => name.toLowerCase().includes(wanted))
    .sort((a, b) => isOnline(a) - isOnline(b) || byName(a.name, b.name))
    .slice(0, MAX_ROWS);
  const some = shown.length < workers.length ? `${count(shown.length)} of ${count(workers.length)}` : `${count(workers.length)} in all`;
  fill(byId('workers-shown'), workers.length === 0 ? 'None has logged in yet' : some);
  byId('workers-list').hidden = shown.length === 0;
  const describe = ({ name, connections }) => [element('b', '', name || MISSING), connections > 1 && element('span', 'muted', ` ${count(connections)} connections`)];
  showTable('workers', 'Worker', shown, describe, {
    State: (worker) => badge(isOnline(worker) ? 'online' : 'offline'),
    Rate: (worker) => scaled(worker.hashes_per_second, 'H/s', 3),
    ...shareColumns((worker) => worker.shares),
    Blocks: (worker) => (mode === 'test' ? null : count(worker.blocks)),
    'Last contact': (worker) => `${duration(now - worker.last_contact)} ago`,
  });
}

function showNodes(status) {
  byId('nodes-panel').hidden = status.nodes.length === 0;
  showTable('nodes', 'Node', status.nodes, describeUpstream(status), {
    State: (node) => badge(node.state === 'mining' ? (node.unpaid ? 'unpaid' : 'serving') : node.state),
    'Next height': (node) => (node.next_block ? count(node.next_block.height) : MISSING),
    'Blocks accepted': (node) => count(node.shares.accepted),
    Rejected: (node) => count(node.shares.rejected),
    Stale: (node) => count(node.shares.stale),
  });
}

function showBlocks({ blocks: { recent } }) {
  byId('blocks-panel').hidden = recent.length === 0;
  fill(byId('blocks'), ...recent.map(({ time, height, id, worker }) => element('li', '',
    element('p', '', element('b', '', count(height)), ` by ${worker}`),
    element('p', 'muted', dotted(moment(time), id)))));
}

byId('find').addEventListener('input', showWorkers);

follow((status) => {
  latest = status;
  showHeader(status, 'hashloom pool', 'healthy');
  fill(byId('work'), `Serving ${status.algorithm} on `, element('b', '', status.listen), `. ${PAYS[status.mode]}`);
  fill(byId('tiles'), ...tiles(status));
  showWorkers();
  showChart(status);
  showNodes(status);
  showBlocks(status);
  showEvents(status.events);
});
