//! The jobs that a mock pool makes up, as the real pools of each dialect spell them.

use fastrand::Rng;
use ruint::aliases::{U256, U512};
use serde_json::{Value, json};

use super::judge::Dialect;
use super::mock_pool::State;
use crate::work::Target;

impl State {
    pub(super) fn target(&self) -> Target {
        match self.dialect {
            // dcrpool divides the highest target that the network allows.
            Dialect::Decred => {
                let scaled = U512::from((self.difficulty * 2f64.powi(64)) as u128);
                let limit = U512::from(U256::MAX >> 32);
                Target(U256::saturating_from((limit << 64) / scaled))
            }
            _ => Target::from_difficulty(self.difficulty).unwrap(),
        }
    }

    /// A job that is one object comes wrapped in an array.
    pub(super) fn random_job(&mut self, clean: bool) -> Value {
        let mut random: Rng = self.random.fork();
        let mut noise = |count| hex::encode((0..count).map(|_| random.u8(..)).collect::<Vec<u8>>());
        let (version, time) = match self.dialect {
            Dialect::Bitcoin => ("20000000", "6b2e53ce"),
            Dialect::Sia => ("", "ce532e6b00000000"),
            Dialect::Decred => {
                let [id, previous, rest] = [8, 32, 144].map(noise);
                return json!([
                    id,
                    previous,
                    rest,
                    "",
                    [],
                    "0a000000",
                    "a6a5001b",
                    "ce532e6b",
                    clean
                ]);
            }
            Dialect::Tari => {
                let hashes = ((self.difficulty * 2f64.powi(32)) as u64).max(1);
                let target = hex::encode((u64::MAX / hashes).to_le_bytes());
                let mut job = json!({
                    "algo": "sha3x", "blob": noise(32), "height": 7, "job_id": noise(8), "target": target,
                });
                if self.gives_xn {
                    job["xn"] = noise(2).into();
                }
                return json!([job]);
            }
            Dialect::Template => {
                let (layout, rule) = (self.algorithm.layout(), self.algorithm.rule());
                let first = self.random.u64(..=layout.max_nonce() - self.range);
                // These pools mine `nano`, where high numbers win.
                let target = (!self.target().0) >> (256 - 8 * rule.compare_bytes);
                return json!([{
                    "job_id": noise(4),
                    "header": noise(layout.header_bytes),
                    "target": format!("{target:x}"),
                    "nonce_first": format!("{first:x}"),
                    "nonce_last": format!("{:x}", first + self.range - 1),
                    "clean": clean,
                }]);
            }
        };
        let (start, end, branch) =
            (noise(40), noise(self.coinbase_bytes - 40), [noise(32), noise(32)]);
        json!([noise(4), noise(32), start, end, branch, version, "1d00ffff", time, clean])
    }

    /// The method and parameters that announce a job, its target, and whether it is clean.
    pub(super) fn announcement(&self, job: &Value) -> (&'static str, Value, Target, bool) {
        let own_target = job[0]["target"].as_str();
        match self.dialect {
            Dialect::Template => {
                let target = Target::from_hex(own_target.unwrap()).unwrap();
                ("mining.template", job.clone(), target, job[0]["clean"] == true)
            }
            Dialect::Tari => {
                let top = u64::from_str_radix(own_target.unwrap(), 16).unwrap().swap_bytes();
                let target = Target::from_hex(&format!("{top:016x}{}", "f".repeat(48))).unwrap();
                ("job", job[0].clone(), target, false)
            }
            _ => ("mining.notify", job.clone(), self.target(), job[8] == true),
        }
    }
}
