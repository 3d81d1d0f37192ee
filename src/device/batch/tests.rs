//! What is kept between pieces, and what is not, seen through a driver that only counts.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::*;

#[derive(Default)]
struct Counts {
    compiles: AtomicUsize,
    slots: AtomicUsize,
    constants: AtomicUsize,
}

/// Its digests are whatever the messages were, and a message that begins with 0xff is a fault.
struct EchoSlot(Arc<Counts>, Vec<u8>);

impl BatchDriver for Arc<Counts> {
    type Program = ();
    type Slot = EchoSlot;

    fn text(&self, kernel: &BatchKernel) -> String {
        kernel.ptx(90)
    }

    fn compile(&self, _: &BatchKernel, _: &str) -> Result<(), Fault> {
        self.compiles.fetch_add(1, Relaxed);
        Ok(())
    }

    fn new_slot(&self) -> Result<EchoSlot, Fault> {
        self.slots.fetch_add(1, Relaxed);
        Ok(EchoSlot(self.clone(), vec![0; PIECE_BYTES]))
    }
}

impl BatchSlot<()> for EchoSlot {
    fn host_buffer(&mut self) -> &mut [u8] {
        &mut self.1
    }

    fn set_constants(&mut self, _: &[u32], _: &[u32]) -> Result<(), Fault> {
        self.0.constants.fetch_add(1, Relaxed);
        Ok(())
    }

    fn upload(&mut self, _: usize) -> Result<(), Fault> {
        Ok(())
    }

    fn hash(&mut self, (): &(), _: &BatchLaunch) -> Result<(), Fault> {
        if self.1[0] == 0xff { Err(Fault::Passing("lost".into())) } else { Ok(()) }
    }
}

/// A message, and whether it has been given a digest.
struct OneMessage([u8; 32], bool);

impl Piece for OneMessage {
    fn count(&self) -> usize {
        1
    }

    fn message(&self, _: usize) -> &[u8] {
        &self.0
    }

    fn unpack(&mut self, _: &[u8], _: usize) {
        self.1 = true;
    }
}

fn chain(text: &str) -> Chain {
    text.parse().unwrap()
}

#[test]
fn recent_chains_and_new_keys_compile_nothing() {
    let counts = Arc::<Counts>::default();
    let mut batch = GpuBatch::with_driver(counts.clone(), &chain("blake3")).unwrap();
    let mut compiles_after = |text: &str| {
        batch.switch_to(&chain(text)).unwrap();
        counts.compiles.load(Relaxed)
    };
    assert_eq!(compiles_after("blake2b-8(key=01)"), 2);
    assert_eq!(compiles_after("blake3"), 2);
    for key in 0..KEPT_KERNELS {
        assert_eq!(compiles_after(&format!("blake2b-8(key={key:04x})")), 2);
    }
    assert_eq!(compiles_after("blake3"), 3);
}

#[test]
fn a_slot_is_kept_until_it_fails_and_a_failed_piece_gets_no_digest() {
    let counts = Arc::<Counts>::default();
    let batch = GpuBatch::with_driver(counts.clone(), &chain("blake3")).unwrap();
    let hash = |message: u8, witness: u8| {
        let mut piece = OneMessage([message; 32], false);
        let outcome = batch.hash(&mut piece, &[witness; 32]);
        assert_eq!(piece.1, outcome.is_ok());
        (piece.1, counts.slots.load(Relaxed), counts.constants.load(Relaxed))
    };
    assert_eq!([hash(1, 1), hash(2, 2)], [(true, 1, 1); 2]);
    assert_eq!([hash(0xff, 0xff), hash(3, 3)], [(false, 1, 1), (true, 2, 2)]);
    assert_eq!([hash(4, 5), hash(6, 6)], [(false, 2, 2), (true, 3, 3)]);
}

#[test]
fn the_longest_message_and_the_most_keys_fit_a_slot() {
    let affixes = format!("(prefix={0},suffix={0})", "ab".repeat(255));
    for name in ["luffa-512", "sha256", "sha3-512", "fugue-512"] {
        let kernel = BatchKernel::new(&chain(&format!("{name}{affixes}")));
        assert!(kernel.plan(MAX_BATCH_MESSAGE_BYTES).table.len() <= TABLE_WORDS, "{name}");
    }
    let keyed = chain(&["blake2b-512(key=01)"; 64].join("+"));
    assert!(BatchKernel::new(&keyed).launch_values().len() <= VALUE_WORDS);
}
