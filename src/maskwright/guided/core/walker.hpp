// The one walk of the token trie, in step with a byte-level DFA.
#pragma once

#include "shapes.hpp"
#include "unions.hpp"

namespace mw {

// Depth-first. Calls `visit(child, state, next, carried)` for each edge that the DFA allows. `visit` returns the value
// to carry into the subtree of `child`, or NONE to skip that subtree. It may replace `next` by an equivalent state.
//
// With `by_shape`, `child` may be a node of a shape trie. All the paths that it merges then pass through the same
// states.
template <class Dfa, class Visit>
struct Walker {
    Ledger& ledger;
    const Trie& trie;
    Unions& unions;
    Dfa& dfa;
    Visit& visit;
    bool by_shape = true;

    void walk(Id state, Id id, Id carried) {
        unions.expand(id);
        const Chars first = dfa.first(state);
        if (trie.nodes[id].members == NONE && first.count() <= FEW_BYTES) {
            ledger.spend(FEW_BYTES);
            return first.each_ascii([&](uint8_t byte) {
                if (const Id child = trie.child(id, byte); child != NONE) follow(state, child, carried);
            });
        }
        if (by_shape && trie.nodes[id].shape != NONE) id = trie.nodes[id].shape;
        const Id begin = trie.nodes[id].children, end = begin + trie.nodes[id].child_count;
        const bool merges = trie.nodes[id].members != NONE;
        ledger.spend(end - begin);
        for (Id child = begin; child < end; ++child) {
            if (merges && class_of(trie.labels[child]) && trie.nodes[child].byte_class)
                follow_class(state, child, carried, first);
            else if (first.has(trie.labels[child])) follow(state, child, carried);
        }
    }

  private:
    static constexpr int FEW_BYTES = 6;  // up to here, looking each byte up beats scanning the children

    void follow_class(Id state, Id child, Id carried, const Chars& first) {
        const uint8_t byte_class = trie.nodes[child].byte_class;
        const Chars live = first & bytes_of(byte_class);
        if (!live.any()) return;
        if (bytes_of(byte_class).within(live) && dfa.is_uniform(state, byte_class))
            return follow(state, child, carried);
        const Words members = trie.members_of(child);
        ledger.spend(members.size());
        for (Id member : members)
            if (live.has(trie.labels[member])) follow(state, member, carried);
    }

    void follow(Id state, Id child, Id carried) {
        Id next = dfa.step(state, trie.labels[child]);
        if (next == Dfa::DEAD) return;
        ledger.spend(3);
        const Id below = visit(child, state, next, carried);
        if (below != NONE && trie.nodes[child].below.any()) walk(next, child, below);
    }
};

}  // namespace mw
