// Finds a short completion from any parser state, by always taking the lexeme on the minimum-weight path.
#pragma once

#include <cmath>

#include "parser.hpp"
#include "spellings.hpp"

namespace mw {

class Closer {
  public:
    using Tokens = std::vector<Id>;

    Closer(Ledger& ledger, const Vocabulary& vocabulary, const Trie& trie, Lexer& lexer, const Grammar& grammar,
           Parser& parser)
        : ledger_(ledger), vocabulary_(vocabulary), trie_(trie), lexer_(lexer), parser_(parser), chart_(parser.chart),
          scale_(ledger, grammar, Length{&lexer}), spellings_(ledger, trie), completions_(ledger) {}

    // An upper bound on the bytes, and so on the tokens, that `finish` needs.
    Weight bound(Id state) {
        if (state >= bounds_.size()) bounds_.resize(state + state / 2 + 16, -1);
        if (bounds_[state] < 0) bounds_[state] = parser_.accepts(state) ? 0 : lightest(state).first;
        return bounds_[state];
    }

    // The weight of the cheapest completion after the thread's lexeme.
    Weight weight_after(const Thread& thread) { return after(thread.row)[thread.group]; }

    // The tokens that `finish` needs, or else an upper bound that is on the same side of `budget`.
    // With `may_swap_key`, it has room for another key in the place of one of the completion's.
    Weight cost(Id state, int64_t budget, bool may_swap_key) {
        if (bound(state) <= Weight(budget)) return bound(state);
        const Id text = completion(state, Weight(budget));
        return text == NONE ? IMPOSSIBLE
                            : spellings_.count(text) + (may_swap_key ? scale_.lexeme.heaviest_key + SPLIT_TOKENS : 0);
    }

    // Tokens that complete the text. May give up if they are more than `max_tokens`.
    std::optional<Tokens> finish(Id state, Weight max_tokens) {
        const Id text = completion(state, max_tokens);
        return text == NONE ? std::nullopt : std::optional(spellings_.tokens(text));
    }

    // Beam search for a completion of at most `budget` tokens, since the fewest bytes are not always the fewest tokens.
    // `candidates(state)` gives the tokens to try.
    template <class Candidates>
    std::optional<Tokens> squeeze(Id start, size_t budget, Candidates candidates) {
        struct Way {
            Id state;
            Tokens taken, rest;
        };
        const Weight max_tokens = 4 * Weight(budget) + 16;  // of the completions that guide the search
        std::vector<Way> beam{{start, {}, finish(start, max_tokens).value_or(Tokens{})}};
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
                    const auto rest = finish(state, max_tokens);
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
    // An open key's text is not known in advance, so it weighs as much as it might. Where that has no bound, this
    // penalty keeps `bound` an upper bound, and makes such keys the last resort.
    static constexpr Weight OPEN_KEY_EXTRA = Weight(1ull << 32);
    static constexpr Weight SPLIT_TOKENS = 16;  // an allowance for the tokens around a swapped key
    static constexpr size_t BEAM_WIDTH = 8;

    struct Length {
        Lexer* lexer;
        Weight heaviest_key = 1;

        Weight operator()(Id state, Id used = 0) {
            const Weight least = lexer->ending_length(state),
                         most = used ? lexer->longest_fresh_text(state, used) : least;
            if (!used) return least;
            if (most >= Lexer::TOO_LONG) return least + OPEN_KEY_EXTRA;
            return heaviest_key = std::max(heaviest_key, most), most;
        }
    };

    // Returns a text of `spellings_`, or NONE if it is too long or cannot be spelled.
    Id completion(Id state, Weight max_tokens) {
        const Weight weight = std::fmod(bound(state), OPEN_KEY_EXTRA);
        if (weight / scale_.lexeme.heaviest_key > max_tokens * trie_.longest) return NONE;
        std::vector<std::pair<Id, std::string>> path;
        for (Weight fewest_tokens = 0; !parser_.accepts(state) && !completions_.find(state, 0);) {
            const std::string& ending = path.emplace_back(state, lexer_.ending(lightest(state).second)).second;
            ledger_.spend(ending.size());
            for (uint8_t byte : ending) fewest_tokens += 1.0 / std::max<Id>(trie_.longest_with[byte], 1);
            if (fewest_tokens > max_tokens + 0.5) return NONE;
            state = parser_.advance(state, ending);
        }
        Id text = parser_.accepts(state) ? Spellings::EMPTY : *completions_.find(state, 0);
        for (size_t i = path.size(); i--;)
            text = completions_.put(path[i].first, 0, spellings_.prepend(path[i].second, text));
        return spellings_.count(text) == NONE ? NONE : text;
    }

    // Returns the weight of the cheapest completion, and the lexer state of its first lexeme.
    std::pair<Weight, Id> lightest(Id state) {
        std::pair<Weight, Id> best{IMPOSSIBLE, Lexer::DEAD};
        parser_.each_thread(state, [&](Thread thread) {
            if (lexer_.accepts(thread.state)) return;  // the state already includes the row after it
            const Weight weight = scale_.lexeme(thread.state) + weight_after(thread);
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
            return scale_.body(item.rest) + scale_.members(list, progress.missing(), is_left, list.min);
        const Id used = progress.missing() ? list.min : UNBOUNDED;
        return scale_.members(list, std::max<Id>(progress.missing(), 1), is_left, used) - scale_.lexeme(list.separator);
    }

    Ledger& ledger_;
    const Vocabulary& vocabulary_;
    const Trie& trie_;
    Lexer& lexer_;
    Parser& parser_;
    Chart& chart_;
    Scale<Length> scale_;
    Spellings spellings_;
    Memo<> completions_;                      // by state
    std::vector<Weight> bounds_;              // by state
    std::vector<std::vector<Weight>> after_;  // by row
};

}  // namespace mw
