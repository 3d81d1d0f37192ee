// Asks a work server for work with bananojs, and prints whether bananojs finds it valid.
// usage: node bananojs_client.js URL
'use strict';

const banano = require('@bananocoin/bananojs');

async function main() {
  const root = 'BA'.repeat(32);
  banano.setBananodeApiUrl(process.argv[2]);
  const work = await banano.bananodeApi.getGeneratedWork(root);
  console.log(banano.isWorkValid(Buffer.from(root, 'hex'), Buffer.from(work, 'hex').reverse()));
}

main();
