// Caches the result of walking the token trie, by (lexer state, trie node): the tokens that stay in the lexeme, and the
// suffixes of those that cross its end. All grammars of a vocabulary share it.
#pragma once

#include <deque>
#include <map>

#include "lexer.hpp"
#include "token_sets.hpp"
#include "unions.hpp"

namespace mw {

struct Summary {
    Id inside = TokenSets::EMPTY;  // a mask of the tokens that end inside the lexeme or at its end
    Id rest = NONE;                // a trie node for the suffixes of the tokens that cross its end
};

class Summaries {
  public:
    Summaries(Ledger& ledger, Lexer& lexer, Trie& trie)
        : sets(ledger, trie), unions(ledger, trie), ledger_(ledger), lexer_(lexer), trie_(trie), exit_lists_(ledger),
          known_(ledger), measured_(ledger) {}

    TokenSets sets;
    Unions unions;

    Summary get(Id state, Id node) { return entry(state, node).summary; }

  private:
    struct Entry {
        Summary summary;
        Id exits = NONE;  // the trie nodes merged into `rest`, if there are several
    };

    // The trie walk of a lexeme without its length bounds. The summary for any bounds is filtered from it.
    struct Measure {
        std::vector<std::pair<int64_t, Id>> sets;  // (characters needed beyond a token's own, those tokens)
        std::vector<std::pair<Id, Id>> exits;      // (trie node where the lexeme can end, characters up to there)
    };

    Entry entry(Id state, Id node) {
        ledger_.spend(4);
        return known_.get(state, node, [&] { return summarise(state, node); });
    }

    Entry summarise(Id state, Id node) {
        const Lexeme lexeme = lexer_[state];
        if (lexeme.decoder.phase == Decoder::OPENING) return past_quote(state, node);
        if (lexeme.decoder.phase != Decoder::BETWEEN) return by_walking(state, node);
        if (Entry found; by_exclusion(state, node, found)) return found;
        if (lexeme.max != UNBOUNDED || (lexeme.min && lexer_.regexes.is_run(lexeme.regex)))
            return by_length(lexeme, node);
        if (!lexeme.min && !lexer_.regexes.facts(lexeme.regex).hard) {
            Lexeme twin = lexeme;
            twin.regex = lexer_.regexes.near_sighted(lexeme.regex, trie_.longest + 1);
            if (twin.regex != lexeme.regex) return entry(lexer_.state(twin), node);
        }
        return by_walking(state, node);
    }

    // Depth-first walk of the trie. Calls `visit(child, state, next, carried)` for each edge that the lexer allows.
    // `visit` returns the value to carry into the subtree of `child`, or NONE to skip that subtree.
    template <class Visit>
    void walk(Id state, Id id, Id carried, Visit& visit) {
        const Trie::Node node = unions.expanded(id);
        const Chars first = lexer_.first(state);
        ledger_.spend(node.child_count);
        for (Id child = node.children; child < node.children + node.child_count; ++child) {
            const uint8_t byte = trie_.labels[child];
            if (!first.has(byte)) continue;
            const Id next = lexer_.step(state, byte);
            if (next == Lexer::DEAD) continue;
            const Id below = visit(child, state, next, carried);
            if (below != NONE && trie_.nodes[child].below.any()) walk(next, child, below, visit);
        }
    }

    bool is_exit(Id node, Id state) const {
        return lexer_.accepts(state) && !lexer_[state].is_last && trie_.nodes[node].below.any();
    }

    Entry finish(Id inside, const std::vector<Id>& exits) {
        return {{inside, unions.merge(exits)}, exits.size() > 1 ? exit_lists_.intern(exits) : NONE};
    }

    // Whether a subtree is large and regular enough to accept without a walk, if `state` allows all its bytes.
    bool can_skip(Id id, Id state) const {
        const Trie::Node& node = trie_.nodes[id];
        return node.regular && node.end - node.begin > 2 && !is_exit(id, state);
    }

    Entry by_walking(Id state, Id start) {
        std::vector<Span> spans;
        std::vector<Id> exits;
        auto visit = [&](Id id, Id, Id next, Id) {
            const Trie::Node& node = trie_.nodes[id];
            const bool whole =
                can_skip(id, next) && (lexer_.survives(next, node.below) || lexer_.loops_on(next, node.below));
            if (is_exit(id, next)) exits.push_back(id);
            add_span(spans, node.begin, whole ? node.end : node.own_end);
            return whole ? NONE : 0;
        };
        walk(state, start, 0, visit);
        return finish(sets.mask_of(spans), exits);
    }

    Entry past_quote(Id state, Id node) {
        unions.expanded(node);
        const Id child = trie_.child(node, '"');
        if (child == NONE) return {};
        Entry found = entry(lexer_.step(state, '"'), child);
        const auto inside = sets.parts(found.summary.inside);
        std::vector<Part> parts(inside.begin(), inside.end());
        parts.push_back({sets.set({{trie_.nodes[child].begin, trie_.nodes[child].own_end}})});
        found.summary.inside = sets.mask(parts);
        return found;
    }

    // Derives the summary of "any key except these" from that of "any key", walking only the excluded keys. Returns
    // false if the shortcut does not apply.
    bool by_exclusion(Id state, Id start, Entry& found) {
        Regexes& regexes = lexer_.regexes;
        Lexeme twin = lexer_[state], banned = twin;
        std::vector<Id> kept, words;
        for (Id term : regexes.kind(twin.regex) == Regexes::AND ? regexes.parts(twin.regex) : Words(&twin.regex, 1)) {
            if (regexes.is_cofinite(term)) words.push_back(regexes.parts(term)[0]);
            else kept.push_back(term);
        }
        if (words.empty()) return false;
        twin.regex = regexes.all_of(kept), banned.regex = regexes.alt(words);

        // If the key is otherwise unconstrained, only a token with a closing quote can be rejected.
        const bool only_quotes = kept.empty() && twin.max == UNBOUNDED && twin.encoding == Encoding::JSON;
        std::vector<Id> lost_exits;
        bool loses_tokens = false;
        auto visit = [&](Id id, Id, Id banned_next, Id own) {
            const Trie::Node& node = trie_.nodes[id];
            if (lexer_.accepts(banned_next)) lost_exits.push_back(id);
            else if (only_quotes && !node.below.has('"')) return NONE;
            own = lexer_.step(own, trie_.labels[id]);
            loses_tokens |= own == Lexer::DEAD && node.own_end > node.begin;
            return own;
        };
        walk(lexer_.state(banned), start, state, visit);
        if (loses_tokens) return false;

        found = entry(lexer_.state(twin), start);
        if (lost_exits.empty() || found.summary.rest == NONE) return true;
        std::vector<Id> exits;
        for (Id exit : found.exits == NONE ? Words(&found.summary.rest, 1) : exit_lists_[found.exits])
            if (std::ranges::find(lost_exits, exit) == lost_exits.end()) exits.push_back(exit);
        found = finish(found.summary.inside, exits);
        return true;
    }

    Entry by_length(const Lexeme& lexeme, Id node) {
        Lexeme twin = lexeme;
        twin.max = UNBOUNDED;
        const bool is_run = lexer_.regexes.is_run(lexeme.regex);
        if (is_run) twin.min = 0;  // a run matches every length, so its minimum only rules out early exits
        const Id state = lexer_.state(twin);
        const Measure& measure = measures_[measured_.get(state, node, [&] { return take_measure(state, node); })];

        std::vector<Part> parts;
        for (auto [extra, set] : measure.sets)
            if (const int64_t room = lexeme.max - extra; room >= 0)
                parts.push_back({set, room < trie_.longest ? Id(room) : UNBOUNDED});
        std::vector<Span> quotes;
        std::vector<Id> exits;
        for (auto [id, chars] : measure.exits) {
            if (chars < lexeme.min || chars > lexeme.max) continue;
            const Trie::Node& exit = trie_.nodes[id];
            if (lexeme.encoding != Encoding::TEXT) add_span(quotes, exit.begin, exit.own_end);
            if (exit.below.any() && !lexeme.is_last) exits.push_back(id);
        }
        ledger_.spend(measure.exits.size());
        parts.push_back({sets.set(quotes)});
        return finish(sets.mask(parts), exits);
    }

    Id take_measure(Id state, Id start) {
        Measure measure;
        std::map<int64_t, std::vector<Span>> by_extra;
        auto visit = [&](Id id, Id from, Id next, Id chars) {
            const Trie::Node& node = trie_.nodes[id];
            chars += lexer_.begins_char(from, trie_.labels[id]);
            const bool closed = lexer_[next].decoder.phase == Decoder::CLOSED;
            if (closed || is_exit(id, next)) measure.exits.emplace_back(id, chars);
            if (closed) return NONE;
            const bool whole = can_skip(id, next) && lexer_.loops_on(next, node.below);
            if (!whole && node.begin == node.own_end) return chars;
            const int64_t needed = int64_t(chars) + lexer_.chars_needed(next);
            if (whole) return add_span(by_extra[needed - node.chars], node.begin, node.end), NONE;
            for (Id at = node.begin; at < node.own_end; ++at)
                add_span(by_extra[needed - trie_.chars[trie_.order[at]]], at, at + 1);
            return chars;
        };
        walk(state, start, 0, visit);
        for (const auto& [extra, spans] : by_extra) measure.sets.emplace_back(extra, sets.set(spans));
        ledger_.hold(sizeof(measure) + measure.sets.size() * 16 + measure.exits.size() * 8);
        measures_.push_back(std::move(measure));
        return Id(measures_.size() - 1);
    }

    Ledger& ledger_;
    Lexer& lexer_;
    Trie& trie_;
    Interner exit_lists_;
    Memo<Entry> known_;
    Memo<> measured_;
    std::deque<Measure> measures_;
};

}  // namespace mw
