// Measures `hashloom pool` beside node-stratum-pool, each in front of the same made-up node.
// usage: node pool_bench.js PATH_TO_HASHLOOM [SECONDS [MINERS]]
'use strict';

const { spawn } = require('node:child_process');
const crypto = require('node:crypto');
const { once } = require('node:events');
const fs = require('node:fs');
const http = require('node:http');
const net = require('node:net');
const os = require('node:os');
const path = require('node:path');
const readline = require('node:readline');
const { setTimeout: sleep } = require('node:timers/promises');

const [program, seconds = '10', farm = '1000'] = process.argv.slice(2);

const ADDRESS = 'mrcNu71ztWjAQA6ww9kHiW3zBWSQidHXTQ';
const SCRIPT = '76a91479b000887626b294a914501a4cd226b58b23598388ac';
// Every hash meets it, so each share is hashed, accepted and remembered.
const DIFFICULTY = '1e-12';
// A full block, whose merkle branch has 12 hashes.
const TRANSACTIONS = 3000;
const SUBMITTERS = 32;
// node-stratum-pool drops a miner that has over 10 KiB unread.
const IN_FLIGHT = 32;
const TIPS = 20;
const TICKS_PER_SECOND = 100;

const random = (bytes) => crypto.randomBytes(bytes).toString('hex');

// A node whose tip moves when it is told to. It notes when it has sent each tip's first template.
class MadeUpNode {
  transactions = JSON.stringify(Array.from({ length: TRANSACTIONS }, () => {
    const txid = random(32);
    return { data: random(300), txid, hash: txid, fee: 1000, depends: [] };
  }));
  height = 1000;

  async start() {
    this.advance();
    const server = http.createServer(async (request, response) => {
      const call = JSON.parse(Buffer.concat(await request.toArray()));
      const { height } = this;
      const body = Array.isArray(call) ? `[${call.map((one) => this.reply(one))}]` : this.reply(call);
      response.end(body, () => {
        if (call.method === 'getblocktemplate' && height === this.height) this.sentAt ??= performance.now();
      });
    });
    await once(server.listen(0, '127.0.0.1').unref(), 'listening');
    this.port = server.address().port;
  }

  advance() {
    [this.height, this.tip, this.sentAt] = [this.height + 1, random(32), null];
  }

  reply({ id, method }) {
    const result = {
      getblocktemplate: {
        version: 0x20000000, previousblockhash: this.tip, height: this.height, bits: '1703255b',
        target: '03255b'.padStart(24, '0').padEnd(64, '0'), curtime: Math.floor(Date.now() / 1000),
        coinbasevalue: 5e9, coinbaseaux: { flags: '' }, rules: [], transactions: 'TRANSACTIONS',
      },
      getbestblockhash: this.tip,
      validateaddress: { isvalid: true, address: ADDRESS, scriptPubKey: SCRIPT },
      getdifficulty: 1,
      getmininginfo: { networkhashps: 1 },
      getblockchaininfo: { chain: 'regtest', difficulty: 1 },
      getnetworkinfo: { protocolversion: 70016, connections: 8 },
      getpeerinfo: [],
    }[method];
    const error = result ? null : { code: method === 'submitblock' ? -1 : -32601, message: 'not here' };
    return JSON.stringify({ id, result: result ?? null, error }).replace('"TRANSACTIONS"', this.transactions);
  }
}

class Miner {
  accepted = 0;
  refused = 0;
  nonce = 0;
  isSubmitting = false;
  onJob = () => {};

  // Resolves once it has a job.
  async logIn(port, name) {
    let rest = '';
    this.name = name;
    this.socket = net.connect({ port, host: '127.0.0.1', noDelay: true }).setEncoding('latin1');
    this.socket.on('data', (text) => {
      const lines = (rest + text).split('\n');
      rest = lines.pop();
      const answered = lines.filter((line) => this.isVerdict(line)).length;
      if (this.isSubmitting && answered > 0) this.submit(answered);
    });
    const calls = [['mining.subscribe', []], ['mining.authorize', [name, 'x']]];
    this.socket.write(calls.map(([method, params], id) => `${JSON.stringify({ id: id + 1, method, params })}\n`).join(''));
    await new Promise((done) => (this.onJob = done));
    return this;
  }

  // Verdicts are not parsed, so that this program costs less than either pool.
  isVerdict(line) {
    if (line.includes('"id":4,')) {
      this[line.includes('"result":true') ? 'accepted' : 'refused']++;
      return true;
    }
    if (line.includes('"method":"mining.notify"')) {
      const [id, parent, , , , , , time] = JSON.parse(line).params;
      const isNewTip = parent !== this.job?.parent;
      this.job = { id, parent, time };
      if (isNewTip) this.onJob();
    }
    return false;
  }

  submit(count) {
    const start = `{"id":4,"method":"mining.submit","params":["${this.name}","${this.job.id}","00000000","${this.job.time}","`;
    const share = () => `${start}${(this.nonce++).toString(16).padStart(8, '0')}"]}\n`;
    this.socket.write(Array.from({ length: count }, share).join(''));
  }
}

async function logIn(port, count) {
  const miners = [];
  while (miners.length < count) miners.push(await new Miner().logIn(port, `rig${miners.length}`));
  return miners;
}

function cpuSeconds({ pid }) {
  const fields = fs.readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return (Number(fields[11]) + Number(fields[12])) / TICKS_PER_SECOND;
}

async function measureShares(pool, port) {
  const miners = await logIn(port, SUBMITTERS);
  for (const miner of miners) {
    miner.isSubmitting = true;
    miner.submit(IN_FLIGHT);
  }
  const total = (key) => miners.reduce((sum, miner) => sum + miner[key], 0);
  const read = () => [total('accepted'), performance.now() / 1000, cpuSeconds(pool)];
  // Time for Node's compiler to warm up.
  await sleep(2000);
  const before = read();
  await sleep(1000 * seconds);
  const [accepted, elapsed, cpu] = read().map((figure, place) => figure - before[place]);
  miners.forEach((miner) => miner.socket.destroy());
  return {
    'shares/s': Math.round(accepted / elapsed),
    'CPU µs/share': Number(((1e6 * cpu) / accepted).toFixed(1)),
    refused: total('refused'),
  };
}

// From when the node has sent a new tip's template until the last miner has read its job.
async function measureTips(node, port) {
  const [miners, delays] = [await logIn(port, Number(farm)), []];
  while (delays.length < TIPS) {
    await sleep(300);
    node.advance();
    await Promise.all(miners.map((miner) => new Promise((done) => (miner.onJob = done))));
    delays.push(Math.round(performance.now() - node.sentAt));
  }
  miners.forEach((miner) => miner.socket.destroy());
  delays.sort((a, b) => a - b);
  return { [`ms to ${farm} miners, median`]: delays[TIPS / 2], worst: delays.at(-1) };
}

async function freePort() {
  const server = net.createServer();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

async function measure(node, command) {
  const port = await freePort();
  const state = fs.mkdtempSync(path.join(os.tmpdir(), 'pool-bench-'));
  const [file, ...words] = command(port);
  const pool = spawn(file, words, { stdio: ['ignore', 'pipe', 'inherit'], env: { ...process.env, STATE_DIRECTORY: state } });
  const stop = () => {
    pool.kill('SIGKILL');
    fs.rmSync(state, { recursive: true, force: true });
  };
  process.on('exit', stop);
  pool.on('exit', (status) => status == null || process.exit(1));
  await new Promise((ready) => readline.createInterface(pool.stdout).on('line', (line) => /listening on|"ready"/.test(line) && ready()));
  const figures = { ...(await measureShares(pool, port)), ...(await measureTips(node, port)) };
  stop();
  return figures;
}

async function main() {
  const node = new MadeUpNode();
  await node.start();
  const ours = await measure(node, (port) => [
    program, 'pool', '-a', 'sha256d', '-o', `http://127.0.0.1:${node.port}`, '-u', 'x', '-p', 'x', '--coinbase-addr', ADDRESS,
    '--difficulty', DIFFICULTY, '--listen', `127.0.0.1:${port}`, '--log-level', 'error',
  ]);
  const theirs = await measure(node, (port) => [
    process.execPath, path.join(__dirname, 'pool.js'), node.port, port, 'sha256d', DIFFICULTY, ADDRESS, 'bench',
  ]);
  console.table({ hashloom: ours, 'node-stratum-pool': theirs });
  console.log(`hashloom judges ${(ours['shares/s'] / theirs['shares/s']).toFixed(1)} times as many shares, on ${os.availableParallelism()} cores`);
}

main();
