//! The transaction that pays a block's reward, in one form that suits every chain's rules.

use std::collections::BTreeMap;

use bitcoin::absolute::LockTime;
use bitcoin::consensus::encode::serialize;
use bitcoin::script::{Builder, PushBytesBuf};
use bitcoin::transaction::Version;
use bitcoin::{Amount, ScriptBuf, Sequence, Transaction, TxIn, TxOut, Witness};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::source::solo::json::{Fields, Hex};
use crate::work::merkle_join;

/// What the height and the extranonce leave of a coinbase script's 100 bytes, less a push's own.
const MAX_AUX_BYTES: usize = 100 - 6 - 9 - 2;
/// Bitcoin Cash and its kin have refused shorter transactions.
const MIN_BYTES: usize = 100;
/// `OP_RETURN`, a push of 36 bytes, and the tag of BIP 141.
const COMMITMENT_PREFIX: [u8; 6] = [0x6a, 0x24, 0xaa, 0x21, 0xa9, 0xed];
const WITNESS_RESERVED_VALUE: [u8; 32] = [0; 32];
/// The fields in which Dash, Avian and their kin list what they take out of `coinbasevalue`.
const PAYMENT_FIELDS: [&str; 3] = ["masternode", "superblock", "founder"];
/// Version 3 and type 5, which has a payload after the lock time (Dash's DIP 4).
const WITH_PAYLOAD: Version = Version(3 | 5 << 16);

#[derive(Deserialize)]
struct Payment {
    #[serde(default)]
    amount: u64,
    payee: Option<IgnoredAny>,
    script: Option<Hex<Vec<u8>>>,
}

/// Those that are due. Nodes give one, or a list. `None` if the field holds something else.
fn payments(offer: &Fields, name: &str) -> Option<Vec<Payment>> {
    let all = match offer.raw(name)?.get().starts_with('[') {
        true => offer.get(name).ok()?,
        false => Vec::from_iter(offer.get::<Option<Payment>>(name).ok()?),
    };
    let is_due = |due: &Payment| due.amount > 0 && (due.payee.is_some() || due.script.is_some());
    Some(all.into_iter().filter(is_due).collect())
}

/// The template's fields that ask something of the coinbase, without saying enough to build it.
pub(super) fn unmet_demands<'a>(offer: &'a Fields) -> Vec<&'a str> {
    #[derive(Deserialize)]
    struct Outputs {
        minerfund: Option<Fund>,
        stakingrewards: Option<Fund>,
    }
    #[derive(Deserialize)]
    struct Fund {
        minimumvalue: u64,
    }

    let is_unmet = |name: &str| match name {
        // Any challenge but `OP_TRUE` wants a signature.
        "signet_challenge" => offer.get::<String>(name).is_ok_and(|script| script != "51"),
        "payee" => offer.get::<String>(name).is_ok_and(|address| !address.is_empty()),
        "coinbasetxn" => offer.get(name).is_ok_and(|Outputs { minerfund, stakingrewards }| {
            minerfund.iter().chain(&stakingrewards).any(|fund| fund.minimumvalue > 0)
        }),
        _ if PAYMENT_FIELDS.contains(&name) => {
            payments(offer, name).is_none_or(|all| all.iter().any(|due| due.script.is_none()))
        }
        // Under another name, there is no knowing whether `coinbasevalue` includes it.
        _ => payments(offer, name).is_some_and(|all| !all.is_empty()),
    };
    offer.names().filter(|name| is_unmet(name)).collect()
}

pub(crate) struct Coinbase {
    /// The template's fields that it follows, beyond Bitcoin's.
    pub extras: Vec<&'static str>,
    /// Its input's script stops short of the extranonce, and its first output has no script yet.
    transaction: Transaction,
    has_witness: bool,
    /// What follows the lock time, with its length.
    payload: Vec<u8>,
}

impl Coinbase {
    /// `witness_root` is absent if no transaction has a witness.
    pub(super) fn new(
        offer: &Fields,
        tag: &[u8],
        witness_root: Option<[u8; 32]>,
        has_segwit: bool,
    ) -> Result<Self, String> {
        let output = |value, script| TxOut {
            value: Amount::from_sat(value),
            script_pubkey: ScriptBuf::from_bytes(script),
        };
        let (mut outputs, mut extras) =
            (vec![output(offer.get("coinbasevalue")?, Vec::new())], Vec::new());
        for name in PAYMENT_FIELDS {
            for Payment { amount, script, .. } in payments(offer, name).unwrap_or_default() {
                let Some(Hex(script)) = script else { continue };
                let left = outputs[0].value.checked_sub(Amount::from_sat(amount));
                outputs[0].value =
                    left.ok_or_else(|| format!("its `{name}` takes more than the reward"))?;
                outputs.push(output(amount, script));
                extras.push(name);
            }
        }
        let given: Option<Hex<Vec<u8>>> = offer.get("default_witness_commitment")?;
        let worked_out =
            |root| [&COMMITMENT_PREFIX[..], &merkle_join(root, &WITNESS_RESERVED_VALUE)].concat();
        let commitment = given.map(|Hex(script)| script).or(witness_root.map(worked_out));
        // Some nodes offer a commitment before segwit is active, and then refuse a witness.
        let has_witness = has_segwit && commitment.is_some();
        outputs.extend(commitment.map(|script| output(0, script)));
        let payload: Option<Hex<Vec<u8>>> = offer.get("coinbase_payload")?;
        let payload = payload.filter(|hex| !hex.0.is_empty());
        extras.extend(payload.is_some().then_some("coinbase_payload"));

        let height: u32 = offer.get("height")?;
        let aux: Option<BTreeMap<String, Hex<Vec<u8>>>> = offer.get("coinbaseaux")?;
        let aux = aux.unwrap_or_default().into_values().flat_map(|aux| aux.0);
        let aux: Vec<u8> = aux.take(MAX_AUX_BYTES - tag.len()).chain(tag.iter().copied()).collect();
        // `push_int` writes heights 1 to 16 as single opcodes, as BIP 34's consensus code does.
        let script_sig = push(Builder::new().push_int(height.into()), aux);
        let transaction = Transaction {
            version: if payload.is_some() { WITH_PAYLOAD } else { Version::ONE },
            // BIP 54 wants this lock time, and a sequence that leaves it in force.
            lock_time: LockTime::from_consensus(height.saturating_sub(1)),
            input: vec![TxIn {
                script_sig,
                sequence: Sequence::ENABLE_LOCKTIME_NO_RBF,
                ..TxIn::default()
            }],
            output: outputs,
        };
        let payload = payload.map(|hex| serialize(&hex.0)).unwrap_or_default();
        Ok(Self { extras, transaction, has_witness, payload })
    }

    /// The coins that are left for the miner.
    pub(super) fn reward(&self) -> f64 {
        self.transaction.output[0].value.to_btc()
    }

    pub(super) fn as_hashed(&self, payout: &[u8], extranonce: u64) -> Vec<u8> {
        self.bytes(payout, extranonce, false)
    }

    /// What is hashed before the extranonce's 8 bytes, and after them.
    pub(crate) fn around_extranonce(&self, payout: &[u8]) -> (Vec<u8>, Vec<u8>) {
        // The version, a count, the outpoint, the script's length and its start, and the push.
        let at = 4 + 1 + 36 + 1 + self.transaction.input[0].script_sig.len() + 1;
        let bytes = self.as_hashed(payout, 0);
        (bytes[..at].into(), bytes[at + size_of::<u64>()..].into())
    }

    pub(super) fn in_block(&self, payout: &[u8], extranonce: u64) -> Vec<u8> {
        self.bytes(payout, extranonce, self.has_witness)
    }

    fn bytes(&self, payout: &[u8], extranonce: u64, with_witness: bool) -> Vec<u8> {
        let mut transaction = self.transaction.clone();
        transaction.output[0].script_pubkey = payout.to_vec().into();
        // Zeros after the extranonce bring it up to the least size. The push takes a byte too.
        let missing = MIN_BYTES.saturating_sub(transaction.base_size() + self.payload.len() + 1);
        let mut extranonce = extranonce.to_le_bytes().to_vec();
        extranonce.resize(missing.max(extranonce.len()), 0);
        let input = &mut transaction.input[0];
        input.script_sig = push(input.script_sig.to_bytes().into(), extranonce);
        if with_witness {
            input.witness = Witness::from_slice(&[WITNESS_RESERVED_VALUE]);
        }
        [&serialize(&transaction)[..], &self.payload].concat()
    }
}

/// Ends the script with a push of `bytes`, if there are any.
fn push(script: Builder, bytes: Vec<u8>) -> ScriptBuf {
    match PushBytesBuf::try_from(bytes) {
        Ok(bytes) if !bytes.is_empty() => script.push_slice(bytes).into_script(),
        _ => script.into_script(),
    }
}
