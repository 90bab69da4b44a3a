// Finds a short completion from any parser state, by always taking the lexeme on the minimum-weight path.
#pragma once

#include <cmath>

#include "parser.hpp"
#include "trie.hpp"

namespace mw {

class Closer {
  public:
    using Tokens = std::vector<Id>;

    Closer(Ledger& ledger, const Vocabulary& vocabulary, const Trie& trie, Lexer& lexer, const Grammar& grammar,
           Parser& parser)
        : ledger_(ledger), vocabulary_(vocabulary), trie_(trie), lexer_(lexer), parser_(parser), chart_(parser.chart),
          scale_(ledger, grammar, Length{&lexer}, OPEN_KEY_EXTRA) {}

    // An upper bound on the bytes, and so on the tokens, that `finish` needs.
    Weight bound(Id state) {
        if (state >= bounds_.size()) bounds_.resize(state + state / 2 + 16, -1);
        if (bounds_[state] < 0) bounds_[state] = parser_.accepts(state) ? 0 : lightest(state).first;
        return bounds_[state];
    }

    // Tokens that complete the text, unless that takes more than `max_bytes`.
    std::optional<Tokens> finish(Id state, Weight max_bytes) {
        if (std::fmod(bound(state), OPEN_KEY_EXTRA) > max_bytes) return {};
        std::string text;
        while (!parser_.accepts(state)) {
            const std::string ending = lexer_.ending(lightest(state).second);
            state = parser_.advance(state, ending);
            text += ending;
            if (Weight(text.size()) > max_bytes) return {};  // a huge bound is imprecise as a double
        }
        ledger_.spend(4 * text.size());
        Tokens tokens;
        return trie_.spell(text, tokens) ? std::optional(tokens) : std::nullopt;
    }

    // Beam search for a completion of at most `budget` tokens, since the fewest bytes are not always the fewest tokens.
    // `candidates(state)` gives the tokens to try.
    template <class Candidates>
    std::optional<Tokens> squeeze(Id start, size_t budget, Candidates candidates) {
        struct Way {
            Id state;
            Tokens taken, rest;
        };
        const Weight max_bytes = Weight(budget) * trie_.longest;
        std::vector<Way> beam{{start, {}, finish(start, max_bytes).value_or(Tokens{})}};
        Memo<> seen;
        for (size_t depth = 1; depth <= budget && !beam.empty(); ++depth) {
            std::vector<Way> next;
            for (const Way& way : beam) {
                Tokens tokens = candidates(way.state);
                if (!way.rest.empty()) tokens.push_back(way.rest[0]);
                for (Id token : tokens) {
                    const Id state = parser_.advance(way.state, vocabulary_.tokens[token]);
                    if (seen.find(state, 0)) continue;
                    seen.put(state, 0, 0);
                    const auto rest = finish(state, max_bytes);
                    if (!rest) continue;
                    Tokens& taken = next.emplace_back(Way{state, way.taken, *rest}).taken;
                    taken.push_back(token);
                    if (depth + rest->size() > budget) continue;
                    taken.insert(taken.end(), rest->begin(), rest->end());
                    return taken;
                }
            }
            std::ranges::stable_sort(next, {}, [](const Way& way) { return way.rest.size(); });
            next.resize(std::min(next.size(), BEAM_WIDTH));
            beam.swap(next);
        }
        return {};
    }

  private:
    // The length of an undeclared key is not known in advance. This penalty keeps `bound` an upper bound, and makes
    // such keys the last resort.
    static constexpr Weight OPEN_KEY_EXTRA = Weight(1ull << 32);
    static constexpr size_t BEAM_WIDTH = 8;

    struct Length {
        Lexer* lexer;
        Weight operator()(Id state) const { return lexer->ending_length(state); }
    };

    // Returns the weight of the cheapest completion, and the lexer state of its first lexeme.
    std::pair<Weight, Id> lightest(Id state) {
        std::pair<Weight, Id> best{IMPOSSIBLE, Lexer::DEAD};
        parser_.each_thread(state, [&](Thread thread) {
            if (lexer_.accepts(thread.state)) return;  // the state already includes the row after it
            const Weight weight = scale_.lexeme(thread.state) + after(thread.row)[thread.group];
            best = std::min(best, {weight, thread.state}, [&](const auto& a, const auto& b) {
                if (a.first != b.first || std::fmod(a.first, OPEN_KEY_EXTRA) >= Lexer::TOO_LONG ||
                    a.first == IMPOSSIBLE)
                    return a.first < b.first;
                return lexer_.ending(a.second) < lexer_.ending(b.second);  // ids would vary with cache history
            });
        });
        if (best.first == IMPOSSIBLE) throw Refusal("the shortest text of the constraint is longer than the limit");
        return best;
    }

    // For each group of a row, the minimum weight of a completion after its symbol.
    const std::vector<Weight>& after(Id row) {
        if (row >= after_.size()) after_.resize(row + 1);
        for (std::vector<Id> open{row}; after_[row].empty();) {  // iterative: origin chains can be long
            const Id top = open.back();
            for (const Chart::Wait& wait : chart_[top].waits)
                if (wait.item.origin < top && after_[wait.item.origin].empty()) open.push_back(wait.item.origin);
            ledger_.spend(chart_[top].waits.size());
            if (open.back() != top) continue;
            if (after_[top].empty()) after_[top] = weigh_row(top);
            open.pop_back();
        }
        return after_[row];
    }

    std::vector<Weight> weigh_row(Id id) {
        const Chart::Row& row = chart_[id];
        std::vector<Weight> rests, weights(row.groups.size(), IMPOSSIBLE);
        for (const Chart::Wait& wait : row.waits) rests.push_back(rest_of(chart_.advance(wait)));
        for (bool changed = true; changed;) {  // fixed point: rules predicted here depend on each other
            changed = false;
            ledger_.spend(4 * rests.size());
            for (Id group = 0; group < weights.size(); ++group)
                for (Id i = row.groups[group].begin; i < row.groups[group].end; ++i) {
                    const Item& item = row.waits[i].item;
                    Weight weight = rests[i];
                    if (item.origin != NONE)
                        weight +=
                            (item.origin == id ? weights : after_[item.origin])[chart_.calls(item.origin, item.rule)];
                    if (weight < weights[group]) weights[group] = weight, changed = true;
                }
        }
        ledger_.hold(sizeof(weights) + weights.size() * sizeof(Weight));
        return weights;
    }

    Weight rest_of(const Item& item) {
        if (item.progress == NONE) return scale_.body(item.rest);
        const Members& list = chart_.members(item);
        const Progress progress = chart_.progress(item);
        auto is_left = [&](Id index) { return progress.is_left(index); };
        if (item.rest != Chart::AT_KEY)
            return scale_.body(item.rest) + scale_.members(list, progress.missing(), is_left);
        return scale_.members(list, std::max<Id>(progress.missing(), 1), is_left) - scale_.lexeme(list.separator);
    }

    Ledger& ledger_;
    const Vocabulary& vocabulary_;
    const Trie& trie_;
    Lexer& lexer_;
    Parser& parser_;
    Chart& chart_;
    Scale<Length> scale_;
    std::vector<Weight> bounds_;              // by state
    std::vector<std::vector<Weight>> after_;  // by row
};

}  // namespace mw
