// The token trie.
#pragma once

#include <string>

#include "decoder.hpp"

namespace mw {

struct Vocabulary {
    std::vector<std::string> tokens;  // empty for a token that never matches as text
    std::vector<Id> stop_ids;
};

// A half-open range of indices into the trie's `order`.
struct Span {
    Id begin, end;
};

inline void set_bit(Id* row, Id token) { row[token >> 5] |= Id{1} << (token & 31); }

// Returns whether the bit was set.
inline bool clear_bit(Id* row, Id token) {
    return std::exchange(row[token >> 5], row[token >> 5] & ~(Id{1} << (token & 31))) >> (token & 31) & 1;
}

class Trie {
  public:
    static constexpr Id ROOT = 0;
    static constexpr Id LARGE_SUBTREE = 24;          // tokens; walking fewer is quicker than looking for a shortcut
    static constexpr size_t MAX_TOKEN_BYTES = 1024;  // trie walks recurse once per byte

    // Indices into `order`: the tokens that end at this node are [begin, own_end), its subtree's [begin, end).
    struct Node {
        Id children = NONE;  // the first child; siblings are consecutive
        uint16_t child_count = 0;
        uint16_t chars = 0;      // characters started on the path from the root
        bool regular = true;     // its subtree is one span of `order`, and all its tokens are valid UTF-8
        uint8_t byte_class = 0;  // in a shape trie, the class of its edge, if the edges that it merges differ
        uint16_t height = 0;     // the most characters that a token starts below it
        Id begin = 0, own_end = 0, end = 0;
        Id shape = NONE;    // the root of its subtree's shape trie, if it has one
        Id members = NONE;  // in a shape trie, an index into `members`
        Chars below;        // the bytes in its subtree

        void merge_subtree(const Node& other) { below = below | other.below, height = std::max(height, other.height); }
    };

    std::vector<Node> nodes;
    std::vector<uint8_t> labels;  // the byte that leads to each node
    std::vector<Id> order;        // stop tokens, which are in no node, then the others sorted by bytes
    std::vector<Id> members;      // for each node of a shape trie, a count and the nodes that it merges
    std::vector<uint16_t> chars;  // by token, the number of characters that it starts
    const Id stop_count;
    const size_t mask_words;
    Id longest = 0;             // bytes in the longest token
    Id longest_with[256] = {};  // and in the longest that has each byte

    explicit Trie(const Vocabulary& vocabulary)
        : nodes(1), labels(1), order(vocabulary.stop_ids), stop_count(Id(order.size())),
          mask_words((vocabulary.tokens.size() + 31) / 32) {
        const auto& tokens = vocabulary.tokens;
        for (Id token = 0; token < tokens.size(); ++token) {
            chars.push_back(count_chars(tokens[token]));
            longest = std::max(longest, Id(tokens[token].size()));
            for (uint8_t byte : tokens[token])
                longest_with[byte] = std::max(longest_with[byte], Id(tokens[token].size()));
            if (!tokens[token].empty()) order.push_back(token);
        }
        auto text = [&](Id token) -> const std::string& { return tokens[token]; };
        std::ranges::stable_sort(order.begin() + stop_count, order.end(), {}, text);
        build(tokens, ROOT, stop_count, Id(order.size()), 0);

        by_length_.resize((longest + 1) * mask_words);
        for (Id token = 0; token < tokens.size(); ++token) set_bit(&by_length_[chars[token] * mask_words], token);
        for (size_t i = mask_words; i < by_length_.size(); ++i) by_length_[i] |= by_length_[i - mask_words];
    }

    // The bitmask of tokens that start at most `count` characters. Requires count < longest.
    const Id* up_to(Id count) const { return &by_length_[count * mask_words]; }

    // Call once `order` has all its long spans.
    void add_checkpoints() {
        checkpoints_.assign((order.size() / stride() + 1) * mask_words, 0);
        for (size_t index = 1; index <= order.size() / stride(); ++index) {
            Id* row = &checkpoints_[index * mask_words];
            std::copy_n(row - mask_words, mask_words, row);
            for (size_t at = (index - 1) * stride(); at < index * stride(); ++at)
                row[order[at] >> 5] ^= Id{1} << (order[at] & 31);
        }
    }

    // Moving these vectors would stall a mask for milliseconds. Pages that are never written take no memory.
    void reserve_for_unions() {
        nodes.reserve(2 * nodes.size()), labels.reserve(2 * labels.size()), order.reserve(2 * order.size());
    }

    // Sets the bits of the span's tokens. Those between two checkpoints are the XOR of the checkpoints' bitmasks.
    void add_tokens(Span span, Id* __restrict row) const {
        const size_t low = (span.begin + stride() - 1) / stride(), high = span.end / stride();
        if (low < high && high * mask_words < checkpoints_.size()) {
            const Id *from = &checkpoints_[low * mask_words], *to = &checkpoints_[high * mask_words];
            for (size_t i = 0, words = mask_words; i < words; ++i) row[i] |= from[i] ^ to[i];
            add_tokens({span.begin, Id(low * stride())}, row);
            span.begin = Id(high * stride());
        }
        for (Id token : Words(order).subspan(span.begin, span.end - span.begin)) set_bit(row, token);
    }

    // The nodes of the token trie that `node` stands for.
    Words members_of(const Id& node) const {
        const Id at = nodes[node].members;
        return at == NONE ? Words(&node, 1) : Words(&members[at + 1], members[at]);
    }

    Chars next_bytes(Id node) const {
        Chars bytes;
        for (Id i = 0; i < nodes[node].child_count; ++i) bytes.add(labels[nodes[node].children + i]);
        return bytes;
    }

    Id child(Id node, uint8_t byte) const {
        if (!nodes[node].child_count) return NONE;
        const void* found = std::memchr(&labels[nodes[node].children], byte, nodes[node].child_count);
        return found ? Id(static_cast<const uint8_t*>(found) - labels.data()) : NONE;
    }

  private:
    size_t stride() const { return std::bit_ceil(mask_words) / 4 + 16; }

    static uint16_t count_chars(std::string_view bytes) {
        return uint16_t(std::ranges::count_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; }));
    }

    static bool well_formed(const std::string& token) {
        Decoder decoder;
        for (uint8_t byte : token) decoder.feed(Encoding::TEXT, byte);
        return decoder.phase == Decoder::BETWEEN;
    }

    void build(const std::vector<std::string>& tokens, Id id, Id begin, Id end, size_t depth) {
        Node node{.children = Id(nodes.size()), .begin = begin, .own_end = begin, .end = end, .below = {}};
        if (depth) node.chars = count_chars(std::string_view(tokens[order[begin]]).substr(0, depth));
        for (; node.own_end < end && tokens[order[node.own_end]].size() == depth; ++node.own_end)
            node.regular &= well_formed(tokens[order[node.own_end]]);
        std::vector<Id> starts;
        for (Id at = node.own_end; at < end; ++at) {
            const uint8_t byte = tokens[order[at]][depth];
            if (starts.empty() || byte != labels.back()) starts.push_back(at), labels.push_back(byte);
        }
        node.child_count = uint16_t(starts.size());
        nodes.resize(labels.size());
        starts.push_back(end);
        for (Id i = 0; i < node.child_count; ++i) {
            build(tokens, node.children + i, starts[i], starts[i + 1], depth + 1);
            node.below = node.below | nodes[node.children + i].below;
            node.below.add(labels[node.children + i]);
            node.height = std::max<uint16_t>(
                node.height, nodes[node.children + i].height + nodes[node.children + i].chars - node.chars);
            node.regular &= nodes[node.children + i].regular;
        }
        nodes[id] = node;
    }

    std::vector<Id> by_length_;
    std::vector<Id> checkpoints_;  // bitmask `i` is the XOR of the first `i * stride()` tokens of `order`
};

}  // namespace mw
