//! Divides the fuzzing time among the strategies by their measured yield.

/// The cost after which an input's influence on the yields has halved. It is about one second.
const HALF_LIFE: f64 = 4e6;
/// The cost that is spent on fresh inputs first, which shows which features are common.
const WARM_UP_COST: f64 = 1e5;

/// A source of inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strategy {
    /// Random bytes.
    Fresh,
    /// The entry that libFuzzer has selected from its corpus, with edits throughout.
    Corpus,
    /// The statements that reach a rare edge or comparison of an instrumented runtime.
    Frontier,
}

/// Each strategy, with its weight while nothing yields new coverage. Yield distributes as much
/// weight again, so no strategy starves.
const BASE_WEIGHTS: [(Strategy, f64); 3] =
    [(Strategy::Fresh, 0.73), (Strategy::Corpus, 0.02), (Strategy::Frontier, 0.25)];
/// Added to the sum of the yields, so that one lucky input does not take all of the weight. It is
/// one input with new coverage in each half-life.
const NEGLIGIBLE_YIELD: f64 = 1.0 / HALF_LIFE;

/// Sums over recent inputs, which decay exponentially.
#[derive(Clone, Copy, Default)]
struct Account {
    cost: f64,
    /// The number of inputs with new coverage.
    success_count: f64,
}

#[derive(Default)]
pub(super) struct StrategyScheduler {
    /// Indexed by [`Strategy`].
    accounts: [Account; 3],
}

impl StrategyScheduler {
    /// Returns the available strategy that is furthest below its share of the recent cost.
    pub(super) fn select_strategy(&self, is_available: impl Fn(Strategy) -> bool) -> Strategy {
        if self.accounts[Strategy::Fresh as usize].cost < WARM_UP_COST {
            return Strategy::Fresh;
        }
        let yields =
            self.accounts.map(|account| account.success_count / (account.cost + WARM_UP_COST));
        let total_yield = yields.iter().sum::<f64>() + NEGLIGIBLE_YIELD;
        let compute_usage = |&(strategy, base_weight): &(Strategy, f64)| {
            self.accounts[strategy as usize].cost
                / (base_weight + yields[strategy as usize] / total_yield)
        };
        let available = BASE_WEIGHTS.into_iter().filter(|&(strategy, _)| is_available(strategy));
        available
            .min_by(|left, right| compute_usage(left).total_cmp(&compute_usage(right)))
            .map_or(Strategy::Fresh, |row| row.0)
    }

    pub(super) fn record_result(&mut self, strategy: Strategy, has_new_coverage: bool, cost: u64) {
        let decay = HALF_LIFE / (HALF_LIFE + cost as f64 * std::f64::consts::LN_2);
        for account in &mut self.accounts {
            account.cost *= decay;
            account.success_count *= decay;
        }
        let account = &mut self.accounts[strategy as usize];
        account.cost += cost as f64;
        account.success_count += f64::from(u8::from(has_new_coverage));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the percentage of the inputs that `measured` gets if only `productive` has a yield.
    fn measure_share(measured: Strategy, productive: Option<Strategy>) -> usize {
        let mut scheduler = StrategyScheduler::default();
        let strategies = (0..20_000).map(|_| {
            let strategy = scheduler.select_strategy(|_| true);
            scheduler.record_result(strategy, Some(strategy) == productive, 1000);
            strategy
        });
        strategies.filter(|&strategy| strategy == measured).count() / 200
    }

    #[test]
    fn a_strategy_gets_more_inputs_the_more_it_yields() {
        assert!(measure_share(Strategy::Corpus, None) < 5);
        assert!(measure_share(Strategy::Corpus, Some(Strategy::Corpus)) > 45);
        assert!(measure_share(Strategy::Frontier, Some(Strategy::Frontier)) > 55);
        assert!((10..15).contains(&measure_share(Strategy::Frontier, Some(Strategy::Fresh))));
    }
}
