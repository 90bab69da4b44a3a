// Computes a parser state's token mask from the summaries of its active lexemes. For tokens that cross a lexeme's end,
// it recurses into the lexemes that may follow, over the trie of those tokens' suffixes.
#pragma once

#include "successors.hpp"
#include "summaries.hpp"

namespace mw {

class Masker {
  public:
    Masker(Ledger& ledger, Trie& trie, Lexer& lexer, Summaries& summaries, Parser& parser, Successors& successors)
        : ledger_(ledger), trie_(trie), lexer_(lexer), summaries_(summaries), parser_(parser), successors_(successors) {
    }

    Id mask(Id state) {
        if (known(state) != NONE) return known(state);
        std::vector<Span> spans;
        auto allow_lexeme = [&](Thread, const Summary& summary) {
            for (Part part : summaries_.sets.parts(summary.inside)) parts_.push_back(part);
            parts_.push_back({summary.closing});
        };
        auto allow_tokens = [&](Span span, Successor) { add_span(spans, span.begin, span.end); };
        parts_.clear();
        if (!survey(state, allow_lexeme, allow_tokens)) parts_.clear(), successors_.each(state, allow_tokens);
        if (!spans.empty()) parts_.push_back({summaries_.sets.set(spans)});
        if (parser_.accepts(state)) parts_.push_back(summaries_.sets.stops);
        return known(state) = summaries_.sets.mask(parts_);
    }

    // The cached mask, or NONE.
    Id& known(Id state) {
        if (state >= masks_.size()) masks_.resize(state + state / 2 + 16, NONE);
        return masks_[state];
    }

    // Calls `visit(thread, summary)` for each lexeme in which an allowed token may end, and `found(span, successor)`
    // for the allowed tokens that those leave out. Gives up, and returns false, if tokens split into lexemes in too
    // many ways.
    template <class Visit, class Found>
    bool survey(Id state, Visit visit, Found found) {
        doubtful_.clear(), visited_.clear(), is_tangled_ = false;
        parser_.each_thread(state, [&](Thread thread) { collect(thread, Trie::ROOT, false, visit); });
        if (is_tangled_) return false;
        for (sort_unique(doubtful_); Id node : doubtful_) successors_.each_below(state, node, found);
        return true;
    }

  private:
    static constexpr size_t MAX_CROSSINGS = 1024;

    struct Crossing {
        Id row, node;
        bool guessed;
        bool operator==(const Crossing&) const = default;
    };

    // Visits the tokens below `node` that `thread` allows. Tokens that end an open key each give a different key, but
    // share one suffix trie, so the walk continues with a placeholder key (`guessed`). That is exact unless another
    // open key begins within the same token; those few tokens are doubtful, and are checked one by one.
    template <class Visit>
    void collect(Thread thread, Id node, bool guessed, Visit& visit) {
        const bool captures = thread.text != NONE;
        if (is_tangled_) return;
        if (guessed && captures) return doubtful_.push_back(node);
        const bool ends_freely = lexer_.ends_freely(thread.state);
        const Summary summary = summaries_.get(
            ends_freely ? lexer_.followed_by(thread.state, first_bytes(row_after(thread))) : thread.state, node);
        if ((is_tangled_ = summary.is_tangled || visited_.size() > MAX_CROSSINGS)) return;
        visit(thread, summary);
        if (summary.rest == NONE) return;

        const Crossing crossing{row_after(thread), summary.rest, guessed || captures};
        ledger_.spend(visited_.size() / 4 + parser_.chart[crossing.row].scans);
        if (std::ranges::find(visited_, crossing) != visited_.end()) return;
        visited_.push_back(crossing);
        const Ledger::Level level(ledger_);
        const Chars next = next_bytes(crossing.node);
        parser_.each_start(crossing.row, [&](Thread start) {
            if ((lexer_.first(start.state) & next).any()) collect(start, crossing.node, crossing.guessed, visit);
        });
    }

    Id row_after(const Thread& thread) {
        Chart::Match match{thread.row, thread.group};
        if (thread.text != NONE) match.key = stand_in(thread);
        return parser_.chart.after({&match, 1});
    }

    // Returns a placeholder key. Any unused key leaves as many keys available as the real one would. An infinite key
    // set needs no placeholder.
    std::optional<std::vector<Id>> stand_in(const Thread& thread) {
        const Id start = symbol_index(parser_.chart[thread.row].groups[thread.group].symbol);
        if (lexer_.is_endless(start)) return {};
        return lexer_.decode(start, lexer_.ending(start));
    }

    Chars first_bytes(Id row) {
        Chars bytes;
        ledger_.spend(parser_.chart[row].scans);
        parser_.each_start(row, [&](Thread start) { bytes = bytes | lexer_.first(start.state); });
        return bytes;
    }

    Chars next_bytes(Id node) { return summaries_.unions.expand(node), trie_.next_bytes(node); }

    Ledger& ledger_;
    Trie& trie_;
    Lexer& lexer_;
    Summaries& summaries_;
    Parser& parser_;
    Successors& successors_;
    std::vector<Id> masks_;    // by state
    std::vector<Part> parts_;  // the state of one call, as are those below
    std::vector<Id> doubtful_;
    std::vector<Crossing> visited_;
    bool is_tangled_ = false;
};

}  // namespace mw
