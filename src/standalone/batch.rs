//! Many messages of any lengths, hashed on a GPU where there is one.

use std::collections::BTreeMap;

use hashloom_kernels::Chain;

use super::Error;
use crate::device::{BATCH_BYTES, BatchHasher, Device, MAX_BATCH_MESSAGE_BYTES};

pub(crate) struct BatchHash {
    chain: Chain,
    gpu: Option<Box<dyn BatchHasher>>,
}

impl BatchHash {
    /// Uses the first GPU among `devices`, or else the host. One card is enough, since copying to
    /// it takes longer than hashing.
    pub(crate) fn new<'a>(
        chain: &Chain,
        devices: impl IntoIterator<Item = &'a dyn Device>,
    ) -> Result<Self, Error> {
        let gpu = devices.into_iter().find_map(Device::as_gpu).map(|gpu| gpu.batch_hasher(chain));
        Ok(Self { chain: chain.clone(), gpu: gpu.transpose()? })
    }

    /// The digests, end to end and in the messages' order.
    pub(crate) fn digests(&mut self, messages: &[impl AsRef<[u8]>]) -> Result<Vec<u8>, Error> {
        let chain = &self.chain;
        let on_host = |index: usize| chain.digest(messages[index].as_ref()).map_err(Error::input);
        let mut by_length: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (index, message) in messages.iter().enumerate() {
            by_length.entry(message.as_ref().len()).or_default().push(index);
        }
        let size = chain.digest_bytes();
        let mut digests = vec![0; messages.len() * size];
        let (mut packed, mut results) = (Vec::new(), Vec::new());
        for (length, indices) in by_length {
            let fits = length <= MAX_BATCH_MESSAGE_BYTES.min(chain.longest_device_input());
            let Some(gpu) = self.gpu.as_mut().filter(|_| fits) else {
                for index in indices {
                    digests[index * size..][..size].copy_from_slice(&on_host(index)?);
                }
                continue;
            };
            let (message_stride, digest_stride) =
                (length.next_multiple_of(4), size.next_multiple_of(4));
            for group in indices.chunks(BATCH_BYTES / message_stride.max(digest_stride)) {
                // The host hashes one of each group too: that checks the length, and the card.
                let witness = on_host(group[group.len() - 1])?;
                packed.clear();
                for &index in group {
                    packed.extend_from_slice(messages[index].as_ref());
                    packed.resize(packed.len().next_multiple_of(4), 0);
                }
                results.resize(group.len() * digest_stride, 0);
                gpu.upload(&packed)?;
                gpu.hash(length, group.len() as u32, &mut results)?;
                if !results[results.len() - digest_stride..].starts_with(&witness) {
                    let problem =
                        "the GPU's digest differs from the host's; run `hashloom selftest`";
                    return Err(Error::Device(problem.into()));
                }
                for (&index, result) in group.iter().zip(results.chunks(digest_stride)) {
                    digests[index * size..][..size].copy_from_slice(&result[..size]);
                }
            }
        }
        Ok(digests)
    }
}
