// A suffix automaton for the substrings of a text: at most two states per character, built in linear time.
//
// A symbol is a character with flags that say whether a substring may start or end with it. The automaton is
// deterministic over symbols, so a string that is flagged in several ways leads to several states.
#pragma once

#include "tables.hpp"

namespace mw {

class Substrings {
  public:
    static constexpr Id START = 0;
    static constexpr Id BREAK = NONE - 1;  // a separator that no substring may cross

    static constexpr Id STARTS = 1, ENDS = 2, FLAGS = STARTS | ENDS;  // as in boundaries.py

    static Id symbol(Id c, Id flags) { return c << 2 | (flags & FLAGS); }

    Substrings(Ledger& ledger, Words text) : states_(1) {
        ledger.spend(16 * text.size());
        for (Id last = START; Id c : text) last = extend(last, c);
        ends_anywhere_ = std::ranges::all_of(text, [](Id c) { return c == BREAK || c & ENDS; });
        measure();
        ledger.hold(states_.size() * sizeof(State) + edges_.size() * (sizeof(Edge) + 36));
    }

    // The lengths of the continuations that end where they may. `shortest` is NONE if there is none.
    Id shortest(Id state) const { return states_[state].shortest; }
    Id longest(Id state) const { return states_[state].longest; }

    Id farthest() const { return farthest_; }  // the largest `shortest` of any state that has one
    bool ends_anywhere() const { return ends_anywhere_; }

    template <class Visit>
    void each_target(Id state, Id c, Visit visit) const {
        for (Id flags = 0; flags <= FLAGS; ++flags)
            if (const Id target = live_step(state, symbol(c, flags)); target != NONE) visit(target);
    }

    // Visits each character that has a target, and that target.
    template <class Visit>
    void each_next(Id state, Visit visit) const {
        for (Id edge = states_[state].edges; edge != NONE; edge = edges_[edge].next)
            if (const Id target = live_step(state, edges_[edge].c); target != NONE) visit(edges_[edge].c >> 2, target);
    }

  private:
    struct State {
        Id length = 0;     // of the longest substring that leads here
        Id suffix = NONE;  // the suffix link
        Id edges = NONE, shortest = NONE, longest = 0;
    };

    struct Edge {
        Id c, next;
    };

    Id step(Id state, Id c) const {
        const Id* target = targets_.find(state, c);
        return target ? *target : NONE;
    }

    // The state after the symbol `c`, if an allowed substring passes through it.
    Id live_step(Id state, Id c) const {
        const Id target = c == BREAK || (state == START && !(c & STARTS)) ? NONE : step(state, c);
        return target == NONE || shortest(target) == NONE ? NONE : target;
    }

    // All the edges into a state have one symbol, `c`.
    Id add_state(Id c, Id length, Id suffix) {
        states_.push_back({.length = length, .suffix = suffix, .shortest = c != BREAK && c & ENDS ? 0 : NONE});
        return Id(states_.size() - 1);
    }

    void add_edge(Id from, Id c, Id to) {
        edges_.push_back({c, std::exchange(states_[from].edges, Id(edges_.size()))});
        targets_.put(from, c, to);
    }

    Id extend(Id from, Id c) {
        const Id added = add_state(c, states_[from].length + 1, START);
        for (; from != NONE && step(from, c) == NONE; from = states_[from].suffix) add_edge(from, c, added);
        if (from == NONE) return added;
        const Id old = step(from, c);
        if (states_[old].length == states_[from].length + 1) return states_[added].suffix = old, added;

        // Clone `old`: only its shorter substrings also end at this position.
        const Id shorter = add_state(c, states_[from].length + 1, states_[old].suffix);
        for (Id edge = states_[old].edges; edge != NONE; edge = edges_[edge].next)
            add_edge(shorter, edges_[edge].c, step(old, edges_[edge].c));
        for (; from != NONE && step(from, c) == old; from = states_[from].suffix) targets_.put(from, c, shorter);
        states_[old].suffix = states_[added].suffix = shorter;
        return added;
    }

    // Computes the continuations. Every transition increases `length`, so states are visited in decreasing length.
    void measure() {
        std::vector<Id> first(states_.size(), NONE), next(states_.size());
        for (Id state = 0; state < states_.size(); ++state)
            next[state] = std::exchange(first[states_[state].length], state);
        for (size_t length = first.size(); length--;)
            for (Id state = first[length]; state != NONE; state = next[state]) {
                each_next(state, [&](Id, Id target) {
                    states_[state].shortest = std::min(shortest(state), shortest(target) + 1);
                    states_[state].longest = std::max(longest(state), longest(target) + 1);
                });
                if (shortest(state) != NONE) farthest_ = std::max(farthest_, shortest(state));
            }
    }

    std::vector<State> states_;
    std::vector<Edge> edges_;  // a list for each state
    Memo<> targets_;
    Id farthest_ = 0;
    bool ends_anywhere_;
};

}  // namespace mw
