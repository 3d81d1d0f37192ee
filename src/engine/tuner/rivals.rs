//! Which kernel to race next: the champion with one parameter of its tuning changed.

use hashloom_kernels::Tuning;

use crate::device::profile::{Choices, Profile};

/// The most rivals in a race, since each win may lead to another.
const MAX_RIVALS: usize = 60;
/// The fraction of the champion's result above which a loser is the runner-up. It may win once its
/// instructions suit its shape.
const CLOSE: f64 = 0.99;
const PARAMETERS: [Parameter; 3] = [Parameter::Balance, Parameter::Registers, Parameter::Shape];

/// What one rival changes of a tuning.
#[derive(Clone, Copy)]
enum Parameter {
    Balance,
    Registers,
    /// Threads in a block and nonces for each. They change together, since a card may be slow
    /// with either change alone.
    Shape,
}

/// One race's search through the tunings.
#[derive(Clone)]
pub(super) struct Rivals {
    choices: Choices,
    /// Plain code and the default. They race whoever is the champion.
    standing: [Profile; 2],
    /// The kernels raced so far. Champions only get better, so a loser is not tried again.
    tried: Vec<Profile>,
    /// Each kernel's result, as a multiple of the first champion's.
    results: Vec<(Profile, f64)>,
    /// The parameter that is being varied. It counts on through them, round after round.
    step: usize,
}

impl Rivals {
    pub(super) fn new(choices: Choices, default: Profile, champion: Profile) -> Self {
        let standing = [default.plain(), default];
        Self { choices, standing, tried: vec![champion], results: vec![(champion, 1.0)], step: 0 }
    }

    pub(super) fn standing(&self) -> [Profile; 2] {
        self.standing
    }

    /// Notes the `ratio` of a rival's result to the champion's.
    pub(super) fn note_result(&mut self, champion: Profile, rival: Profile, ratio: f64) {
        self.results.extend(self.result_of(champion).map(|result| (rival, result * ratio)));
    }

    /// The next rival, while any change to `champion` or its runner-up is left to try.
    pub(super) fn next(&mut self, champion: Profile) -> Option<Profile> {
        let is_new = |profile: &Profile| !self.tried.contains(profile);
        let standing = self.standing.into_iter().find(is_new).map(|rival| (self.step, rival));
        // The first round tries every value of each parameter, and later ones only the nearest.
        let of_champion = |step| {
            let variants = self.variants(
                champion,
                PARAMETERS[step % PARAMETERS.len()],
                step >= PARAMETERS.len(),
            );
            Some((step, variants.into_iter().find(is_new)?))
        };
        let of_runner_up = || {
            let runner_up = self.runner_up(champion)?;
            let variants = [Parameter::Balance, Parameter::Registers]
                .map(|it| self.variants(runner_up, it, true));
            Some((self.step, variants.into_iter().flatten().find(is_new)?))
        };
        let (step, rival) = standing
            .or_else(|| (self.step..self.step + PARAMETERS.len()).find_map(of_champion))
            .or_else(of_runner_up)?;
        self.step = step;
        self.tried.push(rival);
        (self.tried.len() <= MAX_RIVALS).then_some(rival)
    }

    fn result_of(&self, profile: Profile) -> Option<f64> {
        self.results.iter().find(|it| it.0 == profile).map(|it| it.1)
    }

    /// The best kernel of another shape, if it came close.
    fn runner_up(&self, champion: Profile) -> Option<Profile> {
        let shape = |it: Profile| (it.tuning.block_threads, it.tuning.nonces_per_thread);
        let others = self.results.iter().filter(|it| shape(it.0) != shape(champion));
        let &(best, result) = others.max_by(|one, other| one.1.total_cmp(&other.1))?;
        (result > CLOSE * self.result_of(champion)?).then_some(best)
    }

    fn variants(&self, profile: Profile, parameter: Parameter, only_nearest: bool) -> Vec<Profile> {
        let (choices, own) = (&self.choices, profile.tuning);
        let tunings: Vec<Tuning> = match parameter {
            Parameter::Balance => values(choices.balances, own.balance, only_nearest)
                .map(|balance| Tuning { balance, ..own })
                .collect(),
            Parameter::Registers => {
                values(choices.free_registers, own.free_registers, only_nearest)
                    .map(|free_registers| Tuning { free_registers, ..own })
                    .collect()
            }
            Parameter::Shape => values(choices.block_threads, own.block_threads, only_nearest)
                .flat_map(|block_threads| {
                    values(choices.nonces_per_thread, own.nonces_per_thread, only_nearest).map(
                        move |nonces_per_thread| Tuning { block_threads, nonces_per_thread, ..own },
                    )
                })
                .collect(),
        };
        tunings.into_iter().map(|tuning| Profile { tuning, ..profile }).collect()
    }
}

/// The values to try for one parameter, or only `own` where there is no choice. The highest comes
/// first: most cards like it, and an early win spares them slow hashing.
fn values<T: Copy + Ord>(choices: &[T], own: T, only_nearest: bool) -> impl Iterator<Item = T> {
    let below = choices.iter().copied().rfind(|&it| it < own);
    let above = choices.iter().copied().find(|&it| it > own);
    let is_wanted =
        move |&value: &T| !only_nearest || [below, Some(own), above].contains(&Some(value));
    choices.iter().copied().rev().filter(is_wanted).chain(choices.is_empty().then_some(own))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn through_opencl_only_the_block_size_changes() {
        let default = Profile { tuning: Tuning::PLAIN, launch_ms: 20 };
        let mut rivals = Rivals::new(Choices::OPENCL, default, default);
        let expected = [1024, 512, 128, 64].map(|block_threads| Profile {
            tuning: Tuning { block_threads, ..Tuning::PLAIN },
            ..default
        });
        assert_eq!(std::iter::from_fn(|| rivals.next(default)).collect::<Vec<_>>(), expected);
    }
}
