"""Formulas for queries. Each is the mean over all orders of a tie's rows, so that the file's order earns nothing."""

import numpy as np

from shardwise.metrics.formulas import Sums, mean_over_queries, share
from shardwise.metrics.outcomes import Array, Outcomes


def ndcg(depth: int) -> Sums:
    """A query with no relevant row counts as 1, as in LightGBM."""

    def by_query(rows: Outcomes) -> Array:
        ranking = rows.ranking
        gains = np.array(rows.definitions.gains)[ranking.labels]
        discounts = (ranking.ranks <= depth) / np.log2(ranking.ranks + 1)
        gained = ranking.sum_by_query(ranking.sum_in_tie(gains) / ranking.tie_sizes * discounts)
        return share(gained, ranking.sum_by_query(ranking.best_first(gains) * discounts), of_nothing=1)

    return mean_over_queries(by_query)


def mean_average_precision(depth: int) -> Sums:
    """A query with no relevant row counts as 1, as in LightGBM."""

    def by_query(rows: Outcomes) -> Array:
        ranking = rows.ranking
        is_relevant = ranking.labels > 0
        in_tie = ranking.sum_in_tie(is_relevant)
        # Given that a place holds a relevant row, each earlier place of its tie is this likely to hold another.
        another = share(in_tie - 1, ranking.tie_sizes - 1)
        found = ranking.sum_above_tie(is_relevant) + ranking.place_in_tie * another + 1
        precisions = in_tie / ranking.tie_sizes * found / ranking.ranks * (ranking.ranks <= depth)
        findable = np.minimum(ranking.sum_by_query(is_relevant), depth)
        return share(ranking.sum_by_query(precisions), findable, of_nothing=1)

    return mean_over_queries(by_query)


def _reciprocal_rank(rows: Outcomes) -> Array:
    ranking = rows.ranking
    is_relevant = ranking.labels > 0
    sizes, in_tie = ranking.tie_sizes.astype(np.intp), ranking.sum_in_tie(is_relevant).astype(np.intp)
    later = sizes - ranking.place_in_tie - 1
    may_be_first = (ranking.sum_above_tie(is_relevant) == 0) & (in_tie > 0) & (in_tie - 1 <= later)
    sizes, in_tie, later = sizes[may_be_first], in_tie[may_be_first], later[may_be_first]
    # A place holds the first relevant row if the tie's other relevant rows are all in later places.
    chances = np.zeros(len(may_be_first))
    chances[may_be_first] = np.exp(_log_choose(later, in_tie - 1) - _log_choose(sizes, in_tie))
    return ranking.sum_by_query(chances / ranking.ranks)


def _log_choose(many: Array, few: Array) -> Array:
    log_factorials = np.append(0, np.log(np.arange(1, many.max(initial=0) + 1)).cumsum())
    ways: Array = log_factorials[many] - log_factorials[few] - log_factorials[many - few]
    return ways


MRR = mean_over_queries(_reciprocal_rank)
