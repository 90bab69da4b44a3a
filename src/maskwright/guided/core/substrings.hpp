// A suffix automaton for the substrings of a text: at most two states per character, built in linear time.
#pragma once

#include "tables.hpp"

namespace mw {

class Substrings {
  public:
    static constexpr Id START = 0;
    static constexpr Id BREAK = NONE - 1;  // a separator that no substring may cross

    Substrings(Ledger& ledger, Words text) : states_(1) {
        ledger.spend(16 * text.size());
        for (Id last = START; Id c : text) last = extend(last, c);
        measure();
        ledger.hold(states_.size() * sizeof(State) + edges_.size() * (sizeof(Edge) + 36));
    }

    // The state after `c`, or NONE.
    Id step(Id state, Id c) const {
        const Id* target = targets_.find(state, c);
        return target ? *target : NONE;
    }

    // The length of the longest continuation. Every shorter length is possible too.
    Id reach(Id state) const { return states_[state].reach; }

    template <class Visit>
    void each_next(Id state, Visit visit) const {
        for (Id edge = states_[state].edges; edge != NONE; edge = edges_[edge].next)
            if (edges_[edge].c != BREAK) visit(edges_[edge].c);
    }

  private:
    struct State {
        Id length = 0;     // of the longest substring that leads here
        Id suffix = NONE;  // the suffix link
        Id edges = NONE, reach = 0;
    };

    struct Edge {
        Id c, next;
    };

    Id add_state(Id length, Id suffix) { return states_.push_back({length, suffix}), Id(states_.size() - 1); }

    void add_edge(Id from, Id c, Id to) {
        edges_.push_back({c, std::exchange(states_[from].edges, Id(edges_.size()))});
        targets_.put(from, c, to);
    }

    Id extend(Id from, Id c) {
        const Id added = add_state(states_[from].length + 1, START);
        for (; from != NONE && step(from, c) == NONE; from = states_[from].suffix) add_edge(from, c, added);
        if (from == NONE) return added;
        const Id old = step(from, c);
        if (states_[old].length == states_[from].length + 1) return states_[added].suffix = old, added;

        // Clone `old`: only its shorter substrings also end at this position.
        const Id shorter = add_state(states_[from].length + 1, states_[old].suffix);
        for (Id edge = states_[old].edges; edge != NONE; edge = edges_[edge].next)
            add_edge(shorter, edges_[edge].c, step(old, edges_[edge].c));
        for (; from != NONE && step(from, c) == old; from = states_[from].suffix) targets_.put(from, c, shorter);
        states_[old].suffix = states_[added].suffix = shorter;
        return added;
    }

    // Computes `reach`. Every transition increases `length`, so states are visited in decreasing length.
    void measure() {
        std::vector<Id> first(states_.size(), NONE), next(states_.size());
        for (Id state = 0; state < states_.size(); ++state)
            next[state] = std::exchange(first[states_[state].length], state);
        for (size_t length = first.size(); length--;)
            for (Id state = first[length]; state != NONE; state = next[state])
                each_next(state,
                          [&](Id c) { states_[state].reach = std::max(reach(state), reach(step(state, c)) + 1); });
    }

    std::vector<State> states_;
    std::vector<Edge> edges_;  // a list for each state
    Memo<> targets_;
};

}  // namespace mw
