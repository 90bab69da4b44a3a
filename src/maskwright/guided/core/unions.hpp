// Merged tries of the token suffixes that remain after a lexeme ends in mid-token.
#pragma once

#include "trie.hpp"

namespace mw {

// Appends nodes to the trie that merge several subtrees. Their children are built lazily.
class Unions {
  public:
    Unions(Ledger& ledger, Trie& trie)
        : ledger_(ledger), trie_(trie), keys_(ledger, sizeof(Id)), own_nodes_(trie.nodes.size()),
          own_order_(trie.order.size()) {}
    ~Unions() { trie_.nodes.resize(own_nodes_), trie_.labels.resize(own_nodes_), trie_.order.resize(own_order_); }

    // The nodes of the token trie that `node` stands for.
    Words members(const Id& node) const {
        return node < own_nodes_ ? trie_.members_of(node) : keys_[key_of_[node - own_nodes_]];
    }

    // Returns one node that merges the subtrees of `members`, or NONE if there are none. They are sorted nodes of the
    // token trie, so however often suffixes are merged again, no token is in a node twice.
    Id merge(Words members) {
        if (members.size() < 2) return members.empty() ? NONE : members[0];
        const Id key = keys_.intern(members);
        if (key >= merged_.size()) merged_.resize(key + 1, NONE);
        if (merged_[key] == NONE) merged_[key] = append(unexpanded(members), 0, key);
        return merged_[key];
    }

    // Builds the node's children if needed.
    void expand(Id node) {
        if (trie_.nodes[node].children == NONE) add_children(node);
    }

    Trie::Node expanded(Id node) { return expand(node), trie_.nodes[node]; }

  private:
    Trie::Node unexpanded(Words members) const {
        Trie::Node node{.regular = false, .below = {}};
        for (Id member : members) node.merge_subtree(trie_.nodes[member]);
        return node;
    }

    Id append(Trie::Node node, uint8_t label, Id key) {
        ledger_.hold(sizeof(node) + 1 + sizeof(key));
        trie_.nodes.push_back(node), trie_.labels.push_back(label), key_of_.push_back(key);
        return Id(trie_.nodes.size() - 1);
    }

    void add_children(Id id) {
        std::vector<uint64_t> edges;  // the label, then the child
        for (Id member : members(id)) {
            const Trie::Node& node = trie_.nodes[member];
            for (Id child = node.children; child < node.children + node.child_count; ++child)
                edges.push_back(uint64_t(trie_.labels[child]) << 32 | child);
        }
        ledger_.spend(8 * edges.size());
        std::ranges::sort(edges);
        const Id first = Id(trie_.nodes.size());
        std::vector<Id> group;
        for (size_t i = 0; i < edges.size(); ++i) {
            group.push_back(Id(edges[i]));
            if (i + 1 < edges.size() && edges[i + 1] >> 32 == edges[i] >> 32) continue;
            const Id key = keys_.intern(group);
            append(group.size() == 1 ? trie_.nodes[group[0]] : with_tokens(group), uint8_t(edges[i] >> 32), key);
            group.clear();
        }
        trie_.nodes[id].children = first, trie_.nodes[id].child_count = uint16_t(trie_.nodes.size() - first);
    }

    Trie::Node with_tokens(Words group) {
        Trie::Node node = unexpanded(group);
        node.begin = Id(trie_.order.size());
        for (Id member : group)
            for (Id at = trie_.nodes[member].begin; at < trie_.nodes[member].own_end; ++at)
                trie_.order.push_back(Id(trie_.order[at]));
        node.end = node.own_end = Id(trie_.order.size());
        ledger_.hold((node.own_end - node.begin) * sizeof(Id));
        return node;
    }

    Ledger& ledger_;
    Trie& trie_;
    Interner keys_;                    // lists of members
    std::vector<Id> merged_, key_of_;  // by key; by appended node
    const size_t own_nodes_, own_order_;
};

}  // namespace mw
