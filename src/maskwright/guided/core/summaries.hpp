// Caches the result of walking the token trie, by (lexer state, trie node): the tokens that stay in the lexeme, and the
// suffixes of those that cross its end. All grammars of a vocabulary share it.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "lexer.hpp"
#include "token_sets.hpp"
#include "walker.hpp"

namespace mw {

struct Summary {
    Id inside = TokenSets::EMPTY;   // a mask of the tokens that end inside the lexeme, or at the end of an unquoted one
    Id closing = TokenSets::EMPTY;  // a set of the tokens that end with the closing quote
    Id rest = NONE;                 // a trie node for the suffixes of the tokens that cross its end
    Id ends = 0;                    // a list of the trie nodes that `closing` and `rest` come from
    bool is_tangled = false;        // the lexeme can end in too many places, and the other fields are not set
};

class Summaries {
  public:
    Summaries(Ledger& ledger, Lexer& lexer, Trie& trie)
        : sets(ledger, trie), unions(ledger, trie), ledger_(ledger), lexer_(lexer), trie_(trie), lists_(ledger),
          known_(ledger), crossings_(ledger), branches_(ledger), measured_(ledger) {
        lists_.intern({});
    }

    TokenSets sets;
    Unions unions;

    Summary get(Id state, Id node) {
        ledger_.spend(4);
        return known_.get(state, node, [&] { return summarise(state, node); });
    }

    bool is_known(Id state, Id node) const { return known_.find(state, node); }

  private:
    // What a walk finds: the tokens that stay inside the lexeme, and the nodes of the token trie where it can end.
    struct Found {
        std::vector<Span> spans;
        std::vector<Id> ends;
    };

    // The trie walk of a lexeme without its length bounds. The summary for any bounds is filtered from it.
    struct Measure {
        std::vector<std::pair<int64_t, Id>> sets;  // (characters needed beyond a token's own, those tokens)
        std::vector<std::pair<Id, Id>> ends;       // (trie node where the lexeme can end, characters up to there)
    };

    // Merging the suffixes after this many ends takes about a millisecond. A JSON string has about 1,000.
    static constexpr size_t MAX_ENDS = 6000;

    Summary summarise(Id state, Id node) {
        const Lexeme lexeme = lexer_[state];
        if (lexeme.decoder.phase == Decoder::OPENING) return past_quote(state, node);
        if (lexeme.decoder.phase != Decoder::BETWEEN) return by_walking(state, node);
        if (const auto found = by_exclusion(state, node)) return *found;
        if (lexeme.max != UNBOUNDED || (lexeme.min && lexer_.regexes.is_run(lexeme.regex)))
            return by_length(lexeme, node);
        const Id twin = lexer_.near_sighted(state, trie_.nodes[node].height);
        return twin == state ? by_walking(state, node) : get(twin, node);
    }

    template <class Visit>
    void walk(Id state, Id node, Id carried, Visit& visit, bool by_shape = true) {
        Walker<Lexer, Visit>{ledger_, trie_, unions, lexer_, visit, by_shape}.walk(state, node, carried);
    }

    bool is_closed(Id state) const { return lexer_[state].decoder.phase == Decoder::CLOSED; }

    // Whether a token may close the lexeme's quotes at `node`, or pass from the lexeme into the next.
    bool is_end(Id node, Id state) const {
        return lexer_.accepts(state) &&
               (is_closed(state) || (lexer_.follow(lexer_[state]) & trie_.nodes[node].below).any());
    }

    // Calls `add` for the members of `node` that are ends.
    template <class Add>
    void each_end(Id node, Id state, Add add) {
        if (!is_end(node, state)) return;
        const Chars follow = lexer_.follow(lexer_[state]);
        ledger_.spend(2 * unions.members(node).size());
        for (Id member : unions.members(node))
            if (is_closed(state) || (follow & trie_.next_bytes(member)).any()) add(member);
    }

    // Whether a subtree is large and regular enough to accept without a walk, if `state` allows all its bytes.
    bool can_skip(Id id, Id state) const {
        const Trie::Node& node = trie_.nodes[id];
        return node.regular && node.end - node.begin > 2 && !is_end(id, state);
    }

    Summary finish(Id state, Id inside, Words ends) {
        if (ends.size() > MAX_ENDS) return {.is_tangled = true};
        const Id list = lists_.intern(ends), kind = lexer_[state].encoding != Encoding::TEXT;
        const auto [closing, rest] = crossings_.get(list, kind, [&] { return crossing(lexer_[state], ends); });
        return {inside, closing, rest, list};
    }

    std::pair<Id, Id> crossing(const Lexeme& lexeme, Words ends) {
        std::vector<Span> closing;
        std::vector<Id> exits;
        for (Id end : ends) {
            if (lexeme.encoding != Encoding::TEXT) add_span(closing, trie_.nodes[end].begin, trie_.nodes[end].own_end);
            if (trie_.nodes[end].below.any()) exits.push_back(end);
        }
        sort_unique(exits);
        return {sets.set(closing), unions.merge(exits)};
    }

    Summary by_walking(Id state, Id start) {
        const Found found = explore(state, start, true);
        return finish(state, sets.mask_of(found.spans), found.ends);
    }

    // The states of one lexeme mostly differ only for a token's first byte. So with `shares_branches`, the walks below
    // the children of `start` are cached.
    Found explore(Id state, Id start, bool shares_branches) {
        Found found;
        auto visit = [&](Id id, Id, Id& next, Id is_first) {
            const Trie::Node node = trie_.nodes[id];
            const bool is_large = node.end >= node.begin + Trie::LARGE_SUBTREE;
            const Id exact = next;
            if (is_large) next = lexer_.near_sighted(next, node.height);
            if (found.ends.size() > MAX_ENDS) return NONE;
            each_end(id, next, [&](Id end) { found.ends.push_back(end); });
            if (is_closed(next)) return NONE;
            const bool whole =
                can_skip(id, next) && (lexer_.survives(next, node.below) || lexer_.loops_on(next, node.below));
            add_span(found.spans, node.begin, whole ? node.end : node.own_end);
            if (whole) return NONE;
            if (!is_large || !(is_first ? lexer_.first(next).count() > 16 : next != exact)) return Id{false};
            return add_branch(next, id, found), NONE;
        };
        walk(state, start, shares_branches, visit);
        return found;
    }

    void add_branch(Id state, Id node, Found& found) {
        const auto [spans, ends] = branches_.get(state, node, [&] {
            const Found branch = explore(state, node, false);
            return std::pair{lists_.intern(as_words(branch.spans)), lists_.intern(branch.ends)};
        });
        for (Span span : as_records<Span>(lists_[spans])) add_span(found.spans, span.begin, span.end);
        found.ends.insert(found.ends.end(), lists_[ends].begin(), lists_[ends].end());
    }

    Summary past_quote(Id state, Id node) {
        unions.expand(node);
        const Id child = trie_.child(node, '"');
        if (child == NONE) return {};
        Summary found = get(lexer_.step(state, '"'), child);
        const auto inside = sets.parts(found.inside);
        std::vector<Part> parts(inside.begin(), inside.end());
        parts.push_back({sets.set({{trie_.nodes[child].begin, trie_.nodes[child].own_end}})});
        found.inside = sets.mask(parts);
        return found;
    }

    // Derives the summary of "any key except these" from that of "any key", walking only the excluded keys.
    std::optional<Summary> by_exclusion(Id state, Id start) {
        Regexes& regexes = lexer_.regexes;
        Lexeme twin = lexer_[state], banned = twin;
        std::vector<Id> kept, words;
        for (Id term : regexes.kind(twin.regex) == Regexes::AND ? regexes.parts(twin.regex) : Words(&twin.regex, 1)) {
            if (regexes.is_cofinite(term)) words.push_back(regexes.parts(term)[0]);
            else kept.push_back(term);
        }
        if (words.empty()) return {};
        twin.regex = regexes.all_of(kept), banned.regex = regexes.alt(words);

        // If the key is otherwise unconstrained, only a token with a closing quote can be rejected.
        const bool only_quotes = kept.empty() && twin.max == UNBOUNDED && twin.encoding == Encoding::JSON;
        std::vector<Id> lost_ends;
        bool loses_tokens = false;
        auto visit = [&](Id id, Id, Id banned_next, Id own) {
            const Trie::Node& node = trie_.nodes[id];
            if (lexer_.accepts(banned_next)) std::ranges::copy(unions.members(id), std::back_inserter(lost_ends));
            if (is_closed(banned_next) || (only_quotes && !node.below.has('"'))) return NONE;
            own = lexer_.step(own, trie_.labels[id]);
            loses_tokens |= own == Lexer::DEAD && node.own_end > node.begin;
            return own;
        };
        walk(lexer_.state(banned), start, state, visit, false);
        if (loses_tokens) return {};

        const Summary found = get(lexer_.state(twin), start);
        if (lost_ends.empty() || found.is_tangled) return found;
        std::ranges::sort(lost_ends);
        std::vector<Id> ends;
        for (Id end : lists_[found.ends])
            if (!std::ranges::binary_search(lost_ends, end)) ends.push_back(end);
        return finish(state, found.inside, ends);
    }

    Summary by_length(const Lexeme& lexeme, Id node) {
        Lexeme twin = lexeme;
        twin.max = UNBOUNDED;
        const bool is_run = lexer_.regexes.is_run(lexeme.regex);
        if (is_run) twin.min = 0;  // a run matches every length, so its minimum only rules out early exits
        const Id state = lexer_.state(twin);
        const Measure& measure = measures_[measured_.get(state, node, [&] { return take_measure(state, node); })];

        if (measure.ends.size() > MAX_ENDS) return {.is_tangled = true};

        std::vector<Part> parts;
        for (auto [extra, set] : measure.sets)
            if (const int64_t room = lexeme.max - extra; room >= 0)
                parts.push_back({set, room < trie_.longest ? Id(room) : UNBOUNDED});
        std::vector<Id> ends;
        for (auto [end, chars] : measure.ends)
            if (chars >= lexeme.min && chars <= lexeme.max) ends.push_back(end);
        ledger_.spend(measure.ends.size());
        return finish(state, sets.mask(parts), ends);
    }

    Id take_measure(Id state, Id start) {
        Measure measure;
        std::map<int64_t, std::vector<Span>> by_extra;
        auto visit = [&](Id id, Id from, Id& next, Id chars) {
            const Trie::Node& node = trie_.nodes[id];
            if (node.end >= node.begin + Trie::LARGE_SUBTREE) next = lexer_.near_sighted(next, node.height, true);
            chars += lexer_.begins_char(from, trie_.labels[id]);
            if (measure.ends.size() > MAX_ENDS) return NONE;
            each_end(id, next, [&](Id end) { measure.ends.emplace_back(end, chars); });
            if (is_closed(next)) return NONE;
            const bool whole = can_skip(id, next) && lexer_.loops_on(next, node.below);
            if (!whole && node.begin == node.own_end) return chars;
            const int64_t needed = int64_t(chars) + lexer_.chars_needed(next);
            if (whole || node.members != NONE || node.regular)
                add_span(by_extra[needed - node.chars], node.begin, whole ? node.end : node.own_end);
            else  // a node of a union has tokens of several lengths
                for (Id at = node.begin; at < node.own_end; ++at)
                    add_span(by_extra[needed - trie_.chars[trie_.order[at]]], at, at + 1);
            return whole ? NONE : chars;
        };
        walk(state, start, 0, visit);
        for (const auto& [extra, spans] : by_extra) measure.sets.emplace_back(extra, sets.set(spans));
        ledger_.hold(sizeof(measure) + measure.sets.size() * 16 + measure.ends.size() * 8);
        measures_.push_back(std::move(measure));
        return Id(measures_.size() - 1);
    }

    Ledger& ledger_;
    Lexer& lexer_;
    Trie& trie_;
    Interner lists_;
    Memo<Summary> known_;
    Memo<std::pair<Id, Id>> crossings_, branches_;
    Memo<> measured_;
    std::deque<Measure> measures_;
};

}  // namespace mw
