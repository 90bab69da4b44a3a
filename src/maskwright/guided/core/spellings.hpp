// Byte strings as lists that share their suffixes, each with its spelling in the fewest tokens.
#pragma once

#include "trie.hpp"

namespace mw {

class Spellings {
  public:
    static constexpr Id EMPTY = 0;

    Spellings(Ledger& ledger, const Trie& trie) : ledger_(ledger), trie_(trie), texts_{{.tokens = 0}}, known_(ledger) {}

    Id prepend(std::string_view bytes, Id text) {
        for (size_t i = bytes.size(); i--;) {
            const uint8_t byte = bytes[i];
            text = known_.get(text, byte, [&] { return add(byte, text); });
        }
        return text;
    }

    // The fewest tokens that spell `text`, or NONE if the vocabulary cannot.
    Id count(Id text) const { return texts_[text].tokens; }

    // Requires a count.
    std::vector<Id> tokens(Id text) const {
        std::vector<Id> tokens;
        for (; text != EMPTY; text = texts_[text].after_token) tokens.push_back(texts_[text].token);
        return tokens;
    }

  private:
    struct Text {
        uint8_t byte = 0;
        Id after_byte = EMPTY;
        Id tokens = NONE, token = NONE, after_token = EMPTY;
    };

    Id add(uint8_t byte, Id rest) {
        Text text{byte, rest};
        for (Id node = trie_.child(Trie::ROOT, byte); node != NONE; rest = texts_[rest].after_byte) {
            ledger_.spend(4);
            const Trie::Node& here = trie_.nodes[node];
            // Of equal tokens take the last, since byte-fallback ones come first.
            if (here.own_end > here.begin && count(rest) < text.tokens)
                text.tokens = count(rest) + 1, text.token = trie_.order[here.own_end - 1], text.after_token = rest;
            node = rest == EMPTY ? NONE : trie_.child(node, texts_[rest].byte);
        }
        ledger_.hold(sizeof(text));
        texts_.push_back(text);
        return Id(texts_.size() - 1);
    }

    Ledger& ledger_;
    const Trie& trie_;
    std::vector<Text> texts_;
    Memo<> known_;
};

}  // namespace mw
