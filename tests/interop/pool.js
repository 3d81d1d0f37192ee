// The node-stratum-pool library on loopback. It prints one JSON line per share.
// usage: node pool.js RPC_PORT STRATUM_PORT ALGORITHM DIFFICULTY ADDRESS [vardiff | bench]
'use strict';

const { execFileSync } = require('child_process');
const crypto = require('crypto');
const net = require('net');
const blake = require('blakejs');
const x11 = require('@dashevo/x11-hash-js');

const [rpcPort, stratumPort, algorithm, difficulty, address, mode] = process.argv.slice(2);

const print = (event) => console.log(JSON.stringify(event));

// The library would bind every interface.
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, callback) {
  return listen.call(this, port, '127.0.0.1', callback);
};

// What the library uses of the native "bignum" add-on, on top of BigInt.
function bignum(number, base) {
  const value = number.value ?? BigInt(base === 16 ? `0x${number}` : number);
  return {
    value,
    toNumber: () => Number(value),
    ge: (other) => value >= bignum(other).value,
    add: (other) => bignum(value + bignum(other).value),
    mul: (other) => bignum(value * bignum(other).value),
    toBuffer: () => {
      const digits = value.toString(16);
      return Buffer.from(digits.length % 2 ? `0${digits}` : digits, 'hex');
    },
  };
}
bignum.fromBuffer = (bytes, options) => {
  const bigEndian = options?.endian === 'little' ? Buffer.from(bytes).reverse() : bytes;
  return bignum(bigEndian.toString('hex'), 16);
};
require('bignum');
require.cache[require.resolve('bignum')].exports = bignum;

const Stratum = require('stratum-pool-sugarchain');
const util = require('stratum-pool-sugarchain/lib/util');

// Only double SHA-256, which it calls "sha256", is the library's own.
const hasher = (name) => (bytes) => crypto.createHash(name).update(bytes).digest();
const [sha256, sha3, sha512256] = ['sha256', 'sha3-256', 'sha512-256'].map(hasher);
const tag = sha256('PoW');
const tagged = (bytes) => sha256(Buffer.concat([tag, tag, bytes]));
const padded = (bytes) => Buffer.concat([bytes, Buffer.alloc(32)]);
const blake2b = (length) => (bytes) => Buffer.from(blake.blake2b(bytes, null, length));
const fromX11 = (name) => (bytes) => Buffer.from(x11[name]([...bytes], 1, 1));
const luffa = fromX11('luffa');
// Avian's own code, which also picks the order. No package for Node.js has it without a build.
const AVIAN = 'import sys, x16rt_hash as x; sys.stdout.buffer.write(x.getPoWHash(sys.stdin.buffer.read()))';
const x16rt = (input) => execFileSync('python3', ['-c', AVIAN], { input });
const chains = {
  sha256t: [sha256, sha256, sha256],
  sha256q: [sha256, sha256, sha256, sha256],
  blake2b: [blake2b(32)],
  luffa: [luffa],
  bsl: [blake2b(64), sha256, luffa],
  sha3t: [sha3, sha3, sha3],
  sha3d: [sha3, sha3],
  sha512256d: [sha512256, sha512256],
  sha256dt: [tagged, tagged],
  sha256csm: [padded, sha256, sha256],
  x11: [fromX11('digest')],
  qubit: ['luffa', 'cubehash', 'shavite', 'simd', 'echo'].map(fromX11),
  x16rt: [x16rt],
};
for (const [name, stages] of Object.entries(chains)) {
  const digest = (header) => stages.reduce((bytes, stage) => stage(bytes), header).subarray(0, 32);
  global.algos[name] = { multiplier: name === 'x16rt' ? 256 : 1, hash: () => digest };
}

// sha3d hashes the coinbase that way too. The library has no setting for it, but takes its
// coinbase's hash from util.sha256d right after it asks for the header's.
const sha3d = global.algos.sha3d.hash();
global.algos.sha3d.hash = () => {
  const { sha256d } = util;
  util.sha256d = sha3d;
  process.nextTick(() => (util.sha256d = sha256d));
  return sha3d;
};

const diff = Number(difficulty);
const varDiff = {
  minDiff: diff,
  maxDiff: diff * 16,
  targetTime: 1,
  retargetTime: 3,
  variancePercent: 10,
};
const options = {
  coin: { name: 'regtest', symbol: 'RT', algorithm: algorithm.replace(/^sha256d$/, 'sha256') },
  address,
  rewardRecipients: {},
  blockRefreshInterval: 500,
  jobRebroadcastTimeout: 5,
  connectionTimeout: 600,
  banning: { enabled: false },
  p2p: { enabled: false },
  ports: { [stratumPort]: mode === 'vardiff' ? { diff, varDiff } : { diff } },
  daemons: [{ host: '127.0.0.1', port: Number(rpcPort), user: 'x', password: 'x' }],
};

const pool = Stratum.createPool(options, (_ip, _port, user, _password, answer) => {
  print({ login: user });
  answer({ error: null, authorized: user !== 'denied', disconnect: false });
});
pool.on('share', (valid, block, { job, difficulty, shareDiff, error, blockHash }) =>
  print({ valid, block, job, difficulty, shareDiff, error, blockHash }),
);
// For pool_bench.js, at its best: with no line for each share, and with a set in place of the list
// that it searches for duplicates.
if (mode === 'bench') {
  pool.removeAllListeners('share');
  pool.on('started', () => {
    const useSet = (job) => {
      const seen = new Set();
      job.registerSubmit = (...fields) => seen.size < seen.add(fields.join()).size;
    };
    useSet(pool.jobManager.currentJob);
    pool.jobManager.on('newBlock', useSet).on('updatedBlock', useSet);
  });
}
pool.on('log', (level, text) => print({ level, text }));
pool.on('started', () => print({ ready: true }));
pool.start();
