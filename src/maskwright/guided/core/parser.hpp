// The lazily built FSM of one grammar, which combines the lexer's DFA with the Earley chart.
//
// Lexing is not greedy: a lexeme may end wherever it accepts. So a state holds all lexemes in progress, plus the Earley
// row after those that end at this byte.
#pragma once

#include "chart.hpp"

namespace mw {

// A lexeme in progress.
struct Thread {
    Id row, group;  // the Earley items that expect it
    Id text;        // its bytes so far as an interned reversed list, if it captures; else NONE
    Id state;       // the lexer state
    auto operator<=>(const Thread&) const = default;
};

class Parser {
  public:
    Parser(Ledger& ledger, Lexer& lexer, Grammar& grammar)
        : chart(ledger, lexer, grammar), ledger_(ledger), lexer_(lexer), states_(ledger, 2 * sizeof(Weight)),
          texts_(ledger) {
        texts_.intern({});
    }

    Chart chart;

    Id start() { return intern(chart.start(), {}); }
    Id stopped() { return intern(chart.stopped(), {}); }
    bool accepts(Id state) const { return row(state) != NONE && chart[row(state)].accepts; }

    // Calls `visit` for the lexemes in progress, and for those that can begin here.
    template <class Visit>
    void each_thread(Id state, Visit visit) const {
        each_thread(row(state), threads(state), visit);
    }

    template <class Visit>
    void each_start(Id row, Visit visit) const {
        const Chart::Row& from = chart[row];
        for (Id i = 0; i < from.scans; ++i)
            visit(Thread{row, i, from.groups[i].captures ? NO_TEXT : NONE, symbol_index(from.groups[i].symbol)});
    }

    // Returns the state after `bytes`, or NONE if they are rejected. Intermediate states are not interned.
    Id advance(Id state, std::string_view bytes) {
        Id fresh = row(state);
        std::span<const Thread> running = threads(state);
        for (uint8_t byte : bytes) {
            next_.clear(), matches_.clear();
            each_thread(fresh, running, [&](Thread thread) { step(thread, byte); });
            ledger_.spend(running.size() + 4 * next_.size());
            if (next_.empty() && matches_.empty()) return NONE;
            unite(next_);
            fresh = matches_.empty() ? NONE : chart.after(matches_);
            current_.swap(next_);
            running = current_;
        }
        return intern(fresh, running);
    }

    // The state with `change` applied to each lexeme in progress.
    template <class Change>
    Id with_threads(Id state, Change change) {
        std::vector<Thread> changed(threads(state).begin(), threads(state).end());
        ledger_.spend(2 * changed.size());
        std::ranges::for_each(changed, change);
        if (std::ranges::equal(changed, threads(state))) return state;
        unite(changed);
        return intern(row(state), changed);
    }

    // The bytes that a capturing thread has matched.
    std::string text_of(const Thread& thread) const {
        std::string bytes;
        for (Id text = thread.text; text != NO_TEXT; text = texts_[text][0]) bytes += char(texts_[text][1]);
        std::ranges::reverse(bytes);
        return bytes;
    }

    // The jump-forward bytes: the common prefix of all continuations from `state`, up to `limit` bytes.
    std::string forced(Id state, size_t limit) {
        std::string bytes;
        while (!accepts(state) && bytes.size() < limit) {
            int only = -1;
            bool several = false;
            each_thread(state, [&](Thread thread) {
                for (int byte = 0; byte < 256 && !several; ++byte)
                    if (byte != only && lexer_.first(thread.state).has(byte) &&
                        lexer_.step(thread.state, uint8_t(byte)) != Lexer::DEAD)
                        several = std::exchange(only, byte) >= 0;
            });
            if (several || only < 0) break;
            bytes += char(only);
            state = advance(state, std::string_view(&bytes.back(), 1));
        }
        return bytes;
    }

  private:
    static constexpr Id NO_TEXT = 0;

    Id row(Id state) const { return states_[state][0]; }
    std::span<const Thread> threads(Id state) const { return as_records<Thread>(states_[state].subspan(1)); }

    template <class Visit>
    void each_thread(Id fresh, std::span<const Thread> running, Visit visit) const {
        for (Thread thread : running) visit(thread);
        if (fresh != NONE) each_start(fresh, visit);
    }

    Id intern(Id fresh, std::span<const Thread> running) {
        key_.assign(1, fresh);
        for (Thread thread : running) key_.insert(key_.end(), {thread.row, thread.group, thread.text, thread.state});
        return states_.intern(key_);
    }

    // A counted lexeme that could begin at many bytes would have a thread for each count.
    void unite(std::vector<Thread>& all) {
        mw::unite(all, &Thread::state,
                  [&](const Thread& thread, Id a, Id b) { return thread.text == NONE ? lexer_.united(a, b) : NONE; });
    }

    void step(Thread thread, uint8_t byte) {
        thread.state = lexer_.step(thread.state, byte);
        if (thread.state == Lexer::DEAD) return;
        if (thread.text != NONE) thread.text = texts_.intern(words_of({thread.text, byte}));
        if (lexer_.first(thread.state).any()) next_.push_back(thread);
        if (!lexer_.accepts(thread.state)) return;
        matches_.push_back({thread.row, thread.group});
        if (thread.text != NONE) matches_.back().key = captured(thread);
    }

    std::vector<Id> captured(const Thread& thread) const {
        return lexer_.decode(symbol_index(chart[thread.row].groups[thread.group].symbol), text_of(thread));
    }

    Ledger& ledger_;
    Lexer& lexer_;
    Interner states_, texts_;
    std::vector<Thread> current_, next_;  // scratch buffers, as are those below
    std::vector<Chart::Match> matches_;
    std::vector<Id> key_;
};

}  // namespace mw
