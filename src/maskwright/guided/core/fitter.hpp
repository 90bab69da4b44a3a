// Narrows a mask to the tokens after which the closer can still complete the text within a budget.
#pragma once

#include "closer.hpp"
#include "masker.hpp"

namespace mw {

class Fitter {
  public:
    Fitter(Ledger& ledger, Lexer& lexer, TokenSets& sets, Parser& parser, Successors& successors, Masker& masker,
           Closer& closer)
        : lexer_(lexer), sets_(sets), parser_(parser), successors_(successors), masker_(masker), closer_(closer),
          ample_(ledger), masks_(ledger) {}

    // `left` is the number of tokens that may follow the one being chosen.
    Id mask(Id state, int64_t left) {
        if (Weight(left) >= ample_.get(state, 0, [&] { return longest_completion(state); })) return masker_.mask(state);
        return masks_.get(state, Id(left), [&] { return narrowed(state, left); });
    }

  private:
    // An upper bound on the bytes of the completion after any allowed token. It needs no walk of the trie, and settles
    // every step that is far from the budget.
    Weight longest_completion(Id state) {
        Weight longest = 0;
        auto bound_lexeme = [&](Thread thread, const Summary& summary) {
            if (summary.inside != TokenSets::EMPTY || summary.closing != TokenSets::EMPTY)
                longest = std::max(longest, lexer_.longest_ending(thread.state) + closer_.weight_after(thread));
        };
        auto bound_token = [&](Span, Successor next) { longest = std::max(longest, closer_.bound(next.state)); };
        return masker_.survey(state, bound_lexeme, bound_token) ? longest : IMPOSSIBLE;
    }

    Id narrowed(Id state, int64_t left) {
        std::vector<Span> spans;
        Memo<Weight> costs;
        Weight costliest = 0;
        successors_.each(state, [&](Span span, Successor next) {
            const Weight cost =
                costs.get(next.state, next.is_rough, [&] { return closer_.cost(next.state, left, next.is_rough); });
            if (cost <= Weight(left)) add_span(spans, span.begin, span.end);
            costliest = std::max(costliest, cost);
        });
        std::vector<Part> parts{{sets_.set(spans)}};
        if (parser_.accepts(state)) parts.push_back(sets_.stops);
        if (costliest > Weight(left)) return sets_.mask(parts);
        ample_.put(state, 0, costliest);
        Id& whole = masker_.known(state);
        return whole != NONE ? whole : whole = sets_.mask(parts);
    }

    Lexer& lexer_;
    TokenSets& sets_;
    Parser& parser_;
    Successors& successors_;
    Masker& masker_;
    Closer& closer_;
    Memo<Weight> ample_;  // by state, a `left` that is known to leave out no token
    Memo<> masks_;
};

}  // namespace mw
