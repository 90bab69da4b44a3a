// Merged tries of the token suffixes that remain after a lexeme ends in mid-token.
#pragma once

#include "trie.hpp"

namespace mw {

// Appends nodes to the trie that merge several subtrees. Their children are built lazily.
class Unions {
  public:
    Unions(Ledger& ledger, Trie& trie)
        : ledger_(ledger), trie_(trie), members_(ledger, sizeof(Id)), own_nodes_(trie.nodes.size()),
          own_order_(trie.order.size()) {}
    ~Unions() { trie_.nodes.resize(own_nodes_), trie_.labels.resize(own_nodes_), trie_.order.resize(own_order_); }

    // Returns one node that merges the subtrees of `members`, or NONE if there are none.
    Id merge(Words members) {
        if (members.size() < 2) return members.empty() ? NONE : members[0];
        const Id key = members_.intern(members);
        if (key >= merged_.size()) merged_.resize(key + 1, NONE);
        if (merged_[key] == NONE) merged_[key] = append(unexpanded(key), 0);
        return merged_[key];
    }

    // Builds the node's children if needed.
    void expand(Id node) {
        if (trie_.nodes[node].children == NONE) add_children(node);
    }

    Trie::Node expanded(Id node) { return expand(node), trie_.nodes[node]; }

  private:
    // Until it is expanded, a merged node stores the interned id of its members in `end`.
    Trie::Node unexpanded(Id key) {
        Trie::Node node{.regular = false, .end = key, .below = {}};
        for (Id member : members_[key]) node.merge_subtree(trie_.nodes[member]);
        return node;
    }

    Id append(Trie::Node node, uint8_t label) {
        ledger_.hold(sizeof(node) + 1);
        trie_.nodes.push_back(node), trie_.labels.push_back(label);
        return Id(trie_.nodes.size() - 1);
    }

    void add_children(Id id) {
        std::vector<std::pair<uint8_t, Id>> all;
        for (Id member : members_[trie_.nodes[id].end]) {
            const Trie::Node node = expanded(member);
            for (Id child = node.children; child < node.children + node.child_count; ++child)
                all.emplace_back(trie_.labels[child], child);
        }
        ledger_.spend(8 * all.size());
        std::ranges::sort(all);
        const Id first = Id(trie_.nodes.size());
        std::vector<Id> group;
        for (size_t i = 0; i < all.size(); ++i) {
            group.push_back(all[i].second);
            if (i + 1 < all.size() && all[i + 1].first == all[i].first) continue;
            append(group.size() == 1 ? trie_.nodes[group[0]] : with_tokens(group), all[i].first);
            group.clear();
        }
        trie_.nodes[id].children = first, trie_.nodes[id].child_count = uint16_t(trie_.nodes.size() - first);
    }

    Trie::Node with_tokens(Words group) {
        Trie::Node node = unexpanded(members_.intern(group));
        node.begin = Id(trie_.order.size());
        for (Id member : group)
            for (Id at = trie_.nodes[member].begin; at < trie_.nodes[member].own_end; ++at)
                trie_.order.push_back(Id(trie_.order[at]));
        node.own_end = Id(trie_.order.size());
        ledger_.hold((node.own_end - node.begin) * sizeof(Id));
        return node;
    }

    Ledger& ledger_;
    Trie& trie_;
    Interner members_;
    std::vector<Id> merged_;
    const size_t own_nodes_, own_order_;
};

}  // namespace mw
