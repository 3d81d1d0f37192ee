//! A genesis block's one transaction: its flags, its bytes, and the C++ that builds it.

use bitcoin::absolute::LockTime;
use bitcoin::consensus::encode::serialize;
use bitcoin::opcodes::all::OP_CHECKSIG;
use bitcoin::script::{Builder, PushBytes};
use bitcoin::{Amount, ScriptBuf, Transaction, TxIn, TxOut, transaction};
use tracing::warn;

use crate::input;
use crate::tools::search::parse_number;

/// Pushes of 486604799 and of 4. The first is Bitcoin's bits, but most forks keep it whatever
/// theirs are.
const SATOSHIS_PREFIX: [u8; 7] = [4, 0xff, 0xff, 0x00, 0x1d, 1, 4];
/// What a node allows a coinbase's input script.
const SCRIPT_BYTES: std::ops::RangeInclusive<usize> = 2..=100;
/// The longest push whose length takes one byte, rather than two.
const SHORT_PUSH_BYTES: usize = 75;
/// Compressed, or not.
const KEY_BYTES: [usize; 2] = [33, 65];

/// Hex stays text here, since clap would quote a private key that is pasted by mistake.
#[derive(clap::Args)]
pub(super) struct CoinbaseFlags {
    /// The text in the coinbase, of up to 91 bytes after the usual prefix
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[arg(required_unless_present = "merkle_root")]
    message: Option<String>,
    /// The bytes before the message's push [default: 04ffff001d0104]
    #[arg(long, value_name = "HEX")]
    script_prefix: Option<String>,
    /// The public key that the reward goes to: 33 or 65 bytes
    #[arg(long, value_name = "HEX", required_unless_present_any = ["output_script", "merkle_root"])]
    pubkey: Option<String>,
    /// The script that the reward goes to, in place of --pubkey
    #[arg(long, value_name = "HEX", conflicts_with = "pubkey")]
    output_script: Option<String>,
    /// The reward in satoshis, such as 5000000000 for 50 coins
    #[arg(long, value_name = "SATOSHIS", value_parser = parse_number::<i64>)]
    #[arg(required_unless_present = "merkle_root")]
    reward: Option<i64>,
}

pub(super) struct Coinbase {
    prefix: Vec<u8>,
    message: String,
    payee: Payee,
    pub reward: u64,
}

enum Payee {
    /// Any bytes of the right length: the reward cannot be spent, and testnet4's key is zeros.
    Key(Vec<u8>),
    Script(Vec<u8>),
}

fn hex_flag(flag: &str, text: &Option<String>) -> Result<Option<Vec<u8>>, String> {
    let bytes = text.as_deref().map(input::hex::bytes).transpose();
    bytes.map_err(|error| format!("{flag} is not hex: {error}"))
}

impl CoinbaseFlags {
    pub(super) fn read(&self) -> Result<Coinbase, String> {
        let payee = match hex_flag("--pubkey", &self.pubkey)? {
            Some(key) if KEY_BYTES.contains(&key.len()) => Payee::Key(key),
            Some(key) => {
                return Err(format!(
                    "--pubkey: a public key has 33 or 65 bytes, not {}; a whole script goes in \
                     --output-script",
                    key.len()
                ));
            }
            None => {
                Payee::Script(hex_flag("--output-script", &self.output_script)?.unwrap_or_default())
            }
        };
        let prefix = hex_flag("--script-prefix", &self.script_prefix)?;
        let coinbase = Coinbase {
            prefix: prefix.unwrap_or(SATOSHIS_PREFIX.into()),
            message: self.message.clone().expect("clap requires it"),
            payee,
            reward: self.reward.expect("clap requires it").unsigned_abs(),
        };
        coinbase.check_script_length()?;
        if coinbase.reward > Amount::MAX_MONEY.to_sat() {
            warn!("the reward is over 21 million coins, so the node needs a higher MAX_MONEY");
        }
        Ok(coinbase)
    }
}

fn push(script: &[u8], bytes: &[u8]) -> Builder {
    let bytes = <&PushBytes>::try_from(bytes).expect("a flag is far shorter than 4 GiB");
    Builder::from(script.to_vec()).push_slice(bytes)
}

impl Coinbase {
    fn input_script(&self) -> ScriptBuf {
        push(&self.prefix, self.message.as_bytes()).into_script()
    }

    fn check_script_length(&self) -> Result<(), String> {
        let (length, given) = (self.input_script().len(), self.message.len());
        match SCRIPT_BYTES.end().checked_sub(self.prefix.len() + 1) {
            _ if SCRIPT_BYTES.contains(&length) => Ok(()),
            Some(room) if length > *SCRIPT_BYTES.end() => {
                let room = room - usize::from(room > SHORT_PUSH_BYTES);
                Err(format!("--message: a coinbase has room for {room} bytes of it, not {given}"))
            }
            _ => {
                Err(format!("--script-prefix: a coinbase script has 2 to 100 bytes, not {length}"))
            }
        }
    }

    pub(super) fn transaction(&self) -> Vec<u8> {
        let script_pubkey = match &self.payee {
            Payee::Key(key) => push(&[], key).push_opcode(OP_CHECKSIG).into_script(),
            Payee::Script(script) => script.clone().into(),
        };
        serialize(&Transaction {
            version: transaction::Version::ONE,
            lock_time: LockTime::ZERO,
            input: vec![TxIn { script_sig: self.input_script(), ..TxIn::default() }],
            output: vec![TxOut { value: Amount::from_sat(self.reward), script_pubkey }],
        })
    }

    /// The lines of `chainparams.cpp` that differ from Bitcoin's. `ParseHex` is in old and new
    /// nodes alike.
    pub(super) fn cpp_lines(&self) -> String {
        let mut lines = vec![
            "// In CreateGenesisBlock:".into(),
            format!(r#"const char* pszTimestamp = "{}";"#, c_string(&self.message)),
        ];
        let declare = |name: &str, bytes: &[u8]| {
            format!(
                r#"const std::vector<unsigned char> {name} = ParseHex("{}");"#,
                hex::encode(bytes)
            )
        };
        match &self.payee {
            Payee::Key(key) => lines.push(format!(
                r#"const CScript genesisOutputScript = CScript() << ParseHex("{}") << OP_CHECKSIG;"#,
                hex::encode(key)
            )),
            Payee::Script(script) => lines.extend([
                declare("output", script),
                "const CScript genesisOutputScript(output.begin(), output.end());".into(),
            ]),
        }
        if self.prefix != SATOSHIS_PREFIX {
            lines.extend([
                "\n// Where it sets the coinbase's scriptSig:".into(),
                declare("input", self.input_script().as_bytes()),
                "txNew.vin[0].scriptSig = CScript(input.begin(), input.end());".into(),
            ]);
        }
        lines.join("\n")
    }
}

/// The inside of a literal that has these very bytes, in any source encoding.
fn c_string(text: &str) -> String {
    let escape = |byte: u8| match byte {
        // Two question marks may begin a trigraph.
        b'"' | b'\\' | b'?' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        // A hex escape would swallow any digits after it.
        _ => format!("\\{byte:03o}"),
    };
    text.bytes().map(escape).collect()
}
