// Shape tries: the token trie with its edges merged by byte class, so that all lower-case words of one length share a
// path. Most lexer states treat a class's bytes alike, and then walk a few hundred nodes in place of 100,000.
#pragma once

#include "trie.hpp"

namespace mw {

// Appends a shape trie for each large subtree of the token trie.
class Shapes {
  public:
    static void add_to(Trie& trie) {
        Shapes shapes(trie);
        for (Id id = 0, end = Id(trie.nodes.size()); id < end; ++id)
            if (trie.nodes[id].end - trie.nodes[id].own_end >= MIN_TOKENS) shapes.add(id);
    }

  private:
    static constexpr Id MIN_TOKENS = 48;

    explicit Shapes(Trie& trie) : trie_(trie) {}

    // After these lead bytes, the second byte is not merged: it decides whether the character is valid UTF-8, or is one
    // of the spaces and line breaks that `\s` and `.` single out.
    static bool splits_next(uint8_t byte) {
        return byte == 0xC2 || (byte >= 0xE0 && byte <= 0xE3) || byte == 0xED || byte == 0xEF || byte == 0xF0 ||
               byte == 0xF4;
    }

    void add(Id root) {
        const Id shape = Id(trie_.nodes.size());
        trie_.nodes.emplace_back(), trie_.labels.push_back(0);
        trie_.order.push_back(trie_.order[0]);  // a gap, so that no span runs from one trie into the next
        build(shape, {&root, 1}, false);
        trie_.nodes[root].shape = shape;
    }

    // Builds the node that merges `members`, which are nodes of the token trie, and its subtree.
    void build(Id id, Words members, bool has_tokens = true) {
        auto [nodes, labels, order] = std::tie(trie_.nodes, trie_.labels, trie_.order);
        Trie::Node node{
            .children = Id(nodes.size()), .chars = nodes[members[0]].chars, .begin = Id(order.size()), .below = {}};
        node.members = Id(trie_.members.size());
        trie_.members.push_back(Id(members.size()));
        trie_.members.insert(trie_.members.end(), members.begin(), members.end());

        std::vector<std::pair<uint8_t, Id>> edges;  // (the first byte of its class, child)
        for (Id member : members) {
            const Trie::Node& own = nodes[member];
            node.merge_subtree(own), node.regular &= own.regular;
            if (labels[member] != labels[members[0]]) node.byte_class = class_of(labels[member]);
            for (Id at = own.begin; has_tokens && at < own.own_end; ++at) order.push_back(Id(order[at]));
            for (Id child = own.children; child < own.children + own.child_count; ++child) {
                const uint8_t merged = splits_next(labels[member]) ? 0 : class_of(labels[child]);
                edges.emplace_back(merged ? BYTE_CLASSES[merged].first : labels[child], child);
            }
        }
        node.own_end = Id(order.size());

        std::ranges::sort(edges);
        std::vector<Id> children, starts;
        for (size_t i = 0; i < edges.size(); ++i) {
            if (!i || edges[i].first != edges[i - 1].first)
                starts.push_back(Id(i)), labels.push_back(uint8_t(labels[edges[i].second]));
            children.push_back(edges[i].second);
        }
        node.child_count = uint16_t(starts.size());
        nodes.resize(labels.size());
        starts.push_back(Id(edges.size()));
        for (Id i = 0; i < node.child_count; ++i)
            build(node.children + i, Words(children).subspan(starts[i], starts[i + 1] - starts[i]));
        node.end = Id(order.size());
        nodes[id] = node;
    }

    Trie& trie_;
};

}  // namespace mw
