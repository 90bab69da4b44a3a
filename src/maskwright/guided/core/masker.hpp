// Computes a parser state's token mask from the summaries of its active lexemes. For tokens that cross a lexeme's end,
// it recurses into the lexemes that may follow, over the trie of those tokens' suffixes.
#pragma once

#include "parser.hpp"
#include "summaries.hpp"

namespace mw {

class Masker {
  public:
    Masker(Ledger& ledger, const Vocabulary& vocabulary, Trie& trie, Lexer& lexer, Summaries& summaries, Parser& parser)
        : ledger_(ledger), vocabulary_(vocabulary), trie_(trie), lexer_(lexer), summaries_(summaries), parser_(parser) {
    }

    Id mask(Id state) {
        if (state >= masks_.size()) masks_.resize(state + state / 2 + 16, NONE);
        if (masks_[state] != NONE) return masks_[state];
        parts_.clear(), doubtful_.clear(), visited_.clear();
        parser_.each_thread(state, [&](Thread thread) { collect(thread, Trie::ROOT, false); });
        if (!doubtful_.empty()) try_doubtful(state);
        if (parser_.accepts(state)) parts_.push_back(summaries_.sets.stops);
        return masks_[state] = summaries_.sets.mask(parts_);
    }

  private:
    struct Visit {
        Id row, node;
        bool guessed;
        bool operator==(const Visit&) const = default;
    };

    // Adds the tokens below `node` that `thread` allows. Tokens that end an open key each give a different key, but
    // share one suffix trie, so the walk continues with a placeholder key (`guessed`). That is exact unless another
    // open key begins within the same token; `try_doubtful` checks those few tokens one by one.
    void collect(Thread thread, Id node, bool guessed) {
        const bool captures = thread.text != NONE;
        if (guessed && captures) return doubtful_.push_back(node);
        const Summary summary = summaries_.get(thread.state, node);
        for (Part part : summaries_.sets.parts(summary.inside)) parts_.push_back(part);
        parts_.push_back({summary.closing});
        if (summary.rest == NONE) return;

        Chart::Match match{thread.row, thread.group};
        if (captures) match.key = stand_in(thread);
        const Visit visit{parser_.chart.after({&match, 1}), summary.rest, guessed || captures};
        ledger_.spend(visited_.size() / 4 + parser_.chart[visit.row].scans);
        if (std::ranges::find(visited_, visit) != visited_.end()) return;
        visited_.push_back(visit);
        const Ledger::Level level(ledger_);
        const Chars next = next_bytes(visit.node);
        parser_.each_start(visit.row, [&](Thread start) {
            if ((lexer_.first(start.state) & next).any()) collect(start, visit.node, visit.guessed);
        });
    }

    // Returns a placeholder key. Any unused key leaves as many keys available as the real one would. An infinite key
    // set needs no placeholder.
    std::optional<std::vector<Id>> stand_in(const Thread& thread) {
        const Id start = symbol_index(parser_.chart[thread.row].groups[thread.group].symbol);
        if (lexer_.is_endless(start)) return {};
        return lexer_.decode(start, lexer_.ending(start));
    }

    Chars next_bytes(Id id) {
        const Trie::Node node = summaries_.unions.expanded(id);
        Chars bytes;
        for (Id child = node.children; child < node.children + node.child_count; ++child)
            bytes.add(trie_.labels[child]);
        return bytes;
    }

    void try_doubtful(Id state) {
        std::vector<Span> allowed;
        for (sort_unique(doubtful_); !doubtful_.empty();) {
            const Trie::Node parent = summaries_.unions.expanded(doubtful_.back());
            doubtful_.pop_back();
            for (Id child = parent.children; child < parent.children + parent.child_count; ++child) {
                doubtful_.push_back(child);
                for (Id at = trie_.nodes[child].begin; at < trie_.nodes[child].own_end; ++at)
                    if (parser_.advance(state, vocabulary_.tokens[trie_.order[at]]) != NONE)
                        add_span(allowed, at, at + 1);
            }
        }
        parts_.push_back({summaries_.sets.set(allowed)});
    }

    Ledger& ledger_;
    const Vocabulary& vocabulary_;
    Trie& trie_;
    Lexer& lexer_;
    Summaries& summaries_;
    Parser& parser_;
    std::vector<Id> masks_;    // by state
    std::vector<Part> parts_;  // scratch buffers, as are those below
    std::vector<Id> doubtful_;
    std::vector<Visit> visited_;
};

}  // namespace mw
