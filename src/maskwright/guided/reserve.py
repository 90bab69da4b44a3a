"""How a token budget is divided between a model's reasoning and its answer."""

ANSWER_SHARE = 4096


def answer_reserve(budget: int, needed: int) -> int:
    """Tokens that reasoning must leave: half the budget up to `ANSWER_SHARE`, or `needed` if that is more."""
    return max(needed, min((budget + 1) // 2, ANSWER_SHARE))
