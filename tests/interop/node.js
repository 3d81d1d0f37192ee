// An in-memory bcoin regtest node. RPC is on loopback only; peer-to-peer is never started.
// usage: node node.js RPC_PORT BITS_HEX [HEIGHT [ADDRESS_PREFIX POW_PROGRAM]]
'use strict';

process.env.NODE_BACKEND = 'js'; // no native add-ons
const { execFileSync } = require('node:child_process');
const bcoin = require('bcoin');

const port = Number(process.argv[2]);
const bits = parseInt(process.argv[3], 16);
const height = Number(process.argv[4] ?? 440);
const [addressPrefix = 'bcrt', powProgram] = process.argv.slice(5);

const SEGWIT_ACTIVE = require('bcoin/lib/blockchain/common').thresholdStates.ACTIVE;
const COINBASE_MATURITY = 100;
const SPENDS_PER_BLOCK = 5;
const FEE = 10000;

const print = (event) => console.log(JSON.stringify(event));

// Make regtest behave as Bitcoin Core's does.
bcoin.set('regtest');
const regtest = bcoin.Network.get('regtest');
regtest.block.bip34height = 1;
Object.assign(regtest.addressPrefix, { pubkeyhash: 0x6f, scripthash: 0xc4, bech32: addressPrefix });

// A fork, whose program takes a header in hex and prints its proof-of-work hash.
if (powProgram) {
  bcoin.Block.prototype.verifyPOW = function verifyPOW() {
    const shown = execFileSync(powProgram, [this.toHead().toString('hex')], { encoding: 'utf8' });
    return bcoin.consensus.verifyPOW(Buffer.from(shown.trim(), 'hex').reverse(), this.bits);
  };
}

const node = new bcoin.FullNode({
  network: 'regtest',
  memory: true,
  workers: false,
  listen: false,
  httpHost: '127.0.0.1',
  httpPort: port,
  apiKey: 'x',
  config: false,
  argv: false,
  env: false,
  logConsole: true,
  logLevel: 'warning',
});
node.on('error', (error) => print({ error: error.message }));

const throwawayKey = Buffer.alloc(32, 1);
const legacy = bcoin.KeyRing.fromPrivate(throwawayKey);
const segwit = bcoin.KeyRing.fromPrivate(throwawayKey);
segwit.witness = true;
const coins = [];

// Segwit spends, so that the merkle branch and the witness commitment matter.
async function fillMempool() {
  for (let count = 0; count < SPENDS_PER_BLOCK && coins.length > COINBASE_MATURITY; count++) {
    const coin = coins.shift();
    const spend = new bcoin.MTX();
    spend.addCoin(coin);
    spend.addOutput(legacy.getAddress(), coin.value - FEE);
    spend.sign(segwit);
    await node.mempool.addTX(spend.toTX());
  }
}

async function main() {
  // Bitcoin Core's regtest has segwit from the start.
  const stateOf = node.chain.getState.bind(node.chain);
  node.chain.getState = async (prev, deployment) =>
    deployment.name === 'segwit' ? SEGWIT_ACTIVE : stateOf(prev, deployment);
  await node.open();
  node.miner.addAddress(segwit.getAddress());
  while (node.chain.height < height) {
    const block = await node.miner.mineBlock();
    await node.chain.add(block);
    coins.push(bcoin.Coin.fromTX(block.txs[0], 0, node.chain.height));
  }
  // At regtest's own target half of all hashes are blocks, which would hide a wrong header.
  node.chain.getTarget = async () => bits;
  await fillMempool();
  node.on('connect', (entry, block) => {
    print({
      block: entry.rhash(),
      height: entry.height,
      txs: block.txs.length,
      witness: block.hasWitness(),
      pays: block.txs[0].outputs[0].script.toJSON(),
    });
    fillMempool().catch((error) => node.emit('error', error));
  });
  print({ ready: true, height: node.chain.height, address: legacy.getAddress('string') });
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
