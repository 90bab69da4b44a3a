// Finds the parser state after every token, by walking the token trie with the parser itself.
//
// That is slower than the summaries, and is used where they cannot help: for the tokens that fit a budget, and for
// lexemes that can end almost anywhere. A successor is reported up to differences that change neither whether a token
// is allowed nor the closer's completion after it, so that most tokens share one.
#pragma once

#include "parser.hpp"
#include "walker.hpp"

namespace mw {

struct Successor {
    Id state;
    bool is_rough;  // the real successor's completion may have one other open key
};

class Successors {
  public:
    static constexpr Id DEAD = NONE;

    // Each key that a completion would write itself has a completion of its own, so the work is quadratic in their
    // number. In a list that lacks more keys than this, successors are rough.
    static constexpr Id MAX_RIVALS = 12;

    Successors(Ledger& ledger, const Vocabulary& vocabulary, const Trie& trie, Unions& unions, Lexer& lexer,
               Parser& parser)
        : ledger_(ledger), vocabulary_(vocabulary), trie_(trie), unions_(unions), lexer_(lexer), parser_(parser),
          steps_(ledger), twins_(ledger), firsts_(ledger), loops_(ledger), uniform_(ledger) {}

    // Calls `found(span, successor)` for all tokens that `start` allows.
    template <class Found>
    void each(Id start, Found found) {
        auto visit = [&](Id id, Id, Id& next, Id) {
            const Trie::Node node = trie_.nodes[id];
            if (next == DOUBTFUL) return each_at(start, id, found), each_below(start, id, found), NONE;
            const bool is_large = node.end >= node.begin + Trie::LARGE_SUBTREE;
            if (is_large) next = near_sighted(next, node.height);
            const bool whole = node.regular && node.end - node.begin > 2 && loops_on(next, node.below, is_large);
            if (const Span span{node.begin, whole ? node.end : node.own_end}; span.begin < span.end)
                found(span, successor(next));
            return whole ? NONE : 0;
        };
        Walker<Successors, decltype(visit)>{ledger_, trie_, unions_, *this, visit}.walk(
            near_sighted(forgetful(start, 0), trie_.nodes[Trie::ROOT].height), Trie::ROOT, 0);
    }

    // The same for the tokens below `node`, which are fed to the parser one by one.
    template <class Found>
    void each_below(Id start, Id node, Found& found) {
        const Trie::Node parent = unions_.expanded(node);
        for (Id child = parent.children; child < parent.children + parent.child_count; ++child)
            each_at(start, child, found), each_below(start, child, found);
    }

    // The walker's DFA. Its states are parser states shifted left, with a `Flag` in the low bits.

    Chars first(Id state) {
        return firsts_.get(parser_state(state), 0, [&] {
            Chars bytes;
            parser_.each_thread(parser_state(state),
                                [&](Thread thread) { bytes = bytes | lexer_.first(thread.state); });
            return bytes;
        });
    }

    Id step(Id state, uint8_t byte) {
        ledger_.spend(2);
        return steps_.get(state, byte, [&] { return compute_step(state, byte); });
    }

    bool is_uniform(Id state, uint8_t byte_class) {
        return uniform_.get(parser_state(state), byte_class, [&] {
            return all_threads(state, [&](Thread thread) {
                const bool is_alive = (lexer_.first(thread.state) & bytes_of(byte_class)).any();
                return !is_alive || (thread.text == NONE && lexer_.is_uniform(thread.state, byte_class));
            });
        });
    }

  private:
    static constexpr Id DOUBTFUL = NONE - 1;  // an open key starts after an unrecorded one, and might repeat it

    enum Flag : Id { UNRECORDED = 1, ROUGH = 2, FLAGS = 3 };  // a key ended unrecorded; the successor is rough

    static Id parser_state(Id state) { return state >> 2; }
    static Successor successor(Id state) { return {parser_state(state), bool(state & ROUGH)}; }

    template <class Test>
    bool all_threads(Id state, Test test) {
        bool all = true;
        parser_.each_thread(parser_state(state), [&](Thread thread) { ledger_.spend(2), all = all && test(thread); });
        return all;
    }

    Id compute_step(Id state, uint8_t byte) {
        Id flags = state & FLAGS;
        bool starts_key = false;
        parser_.each_thread(parser_state(state), [&](Thread thread) {
            if (!parser_.chart[thread.row].groups[thread.group].captures) return;
            const Id next = lexer_.step(thread.state, byte);
            starts_key |= thread.text != NONE && next != Lexer::DEAD;
            if (thread.text == NONE && lexer_.accepts(next)) flags |= UNRECORDED;
        });
        if (starts_key && (state & UNRECORDED)) return DOUBTFUL;
        const Id next = parser_.advance(parser_state(state), {reinterpret_cast<const char*>(&byte), 1});
        return next == NONE ? DEAD : forgetful(next, flags);
    }

    // Stops recording the open keys that no completion would write. Any such key has the same effect as none.
    Id forgetful(Id state, Id flags) {
        const Id forgetting = parser_.with_threads(state, [&](Thread& thread) {
            if (thread.text == NONE) return;
            const Id missing = missing_keys(thread);
            if (missing > MAX_RIVALS) flags |= ROUGH;
            if (missing > MAX_RIVALS || !may_be_rival(thread, missing)) thread.text = NONE;
        });
        return forgetting << 2 | flags;
    }

    // Whether the thread's text can become one of the keys that a completion adds to its list.
    bool may_be_rival(const Thread& thread, Id missing) {
        const Id keys = symbol_index(parser_.chart[thread.row].groups[thread.group].symbol);
        Lexeme lexeme = lexer_[keys];
        lexeme.regex = lexer_.shortest_texts(keys, missing).regex;
        Id rivals = lexer_.state(lexeme);
        for (uint8_t byte : parser_.text_of(thread)) rivals = lexer_.step(rivals, byte);
        return rivals != Lexer::DEAD;
    }

    // How many more keys the list of a capturing thread needs, and at least one.
    Id missing_keys(const Thread& thread) const {
        const Chart::Row& row = parser_.chart[thread.row];
        Id missing = 1;
        for (Id i = row.groups[thread.group].begin; i < row.groups[thread.group].end; ++i)
            if (const Item& item = row.waits[i].item; item.progress != NONE)
                missing = std::max(missing, parser_.chart.progress(item).missing());
        return missing;
    }

    Id near_sighted(Id state, Id horizon) {
        horizon = std::bit_ceil(horizon);
        const Id twin = twins_.get(parser_state(state), horizon, [&] {
            return parser_.with_threads(parser_state(state), [&](Thread& thread) {
                thread.state = lexer_.near_sighted(lexer_.without_distant_max(thread.state, horizon), horizon, true);
            });
        });
        return twin << 2 | (state & FLAGS);
    }

    // Whether each of `chars` is a self-loop of `state`. Finding the loops pays off only for a large subtree.
    bool loops_on(Id state, const Chars& chars, bool is_large) {
        if (const Chars* known = loops_.find(state, 0)) return chars.within(*known);
        if (!is_large) return false;
        Chars loops;
        first(state).each_ascii([&](uint8_t byte) {
            if (step(state, byte) == state) loops.add(byte);
        });
        for (uint8_t like : {'z', '~'})
            loops.beyond |= loops.has(like) && all_threads(state, [&](Thread thread) {
                                return lexer_.after_non_ascii(thread.state) == lexer_.step(thread.state, like);
                            });
        return chars.within(loops_.put(state, 0, loops));
    }

    template <class Found>
    void each_at(Id start, Id node, Found& found) {
        for (Id at = trie_.nodes[node].begin; at < trie_.nodes[node].own_end; ++at)
            if (const Id next = parser_.advance(start, vocabulary_.tokens[trie_.order[at]]); next != NONE)
                found(Span{at, at + 1}, successor(forgetful(next, 0)));
    }

    Ledger& ledger_;
    const Vocabulary& vocabulary_;
    const Trie& trie_;
    Unions& unions_;
    Lexer& lexer_;
    Parser& parser_;
    Memo<> steps_, twins_;
    Memo<Chars> firsts_, loops_;
    Memo<bool> uniform_;
};

}  // namespace mw
