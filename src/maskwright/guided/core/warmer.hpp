// Walks the trie for a new grammar's lexemes ahead of their first masks, which would otherwise be the slowest ones.
#pragma once

#include "grammar.hpp"
#include "summaries.hpp"

namespace mw {

class Warmer {
  public:
    Warmer(Lexer& lexer, Summaries& summaries) : lexer_(lexer), summaries_(summaries) {}

    // Breadth-first over the lexemes' states, until the work limit throws.
    void warm_up(const Grammar& grammar) {
        const Regexes& bodies = grammar.bodies;
        for (Id r = Regexes::EVERYTHING + 1; r < bodies.size(); ++r)
            if (bodies.kind(r) == Regexes::SET && !is_rule(bodies.parts(r)[0]))
                reach(symbol_index(bodies.parts(r)[0]), 0);
        for (const Rule& rule : grammar.rules)
            if (const auto& list = rule.members)
                for (size_t i = list->members.size() > MANY_KEYS ? 0 : list->named; i < list->members.size(); ++i)
                    reach(list->members[i].key, MAX_DEPTH);
        for (size_t i = 0; i < open_.size(); ++i) {
            const auto [state, depth] = open_[i];
            summaries_.get(state, Trie::ROOT);
            if (depth < MAX_DEPTH && lexer_.regexes.facts(lexer_[state].regex).has_sets)
                for (uint8_t byte : TYPICAL) reach(lexer_.step(state, byte), depth + 1);
        }
    }

  private:
    static constexpr Id MAX_DEPTH = 8, MANY_KEYS = 8;
    static constexpr std::string_view TYPICAL = "\"aA105.-:/@";  // bytes that lead to the states that most texts visit

    void reach(Id state, Id depth) {
        if (!lexer_.first(state).any() || summaries_.is_known(state, Trie::ROOT)) return;
        seen_.get(state, 0, [&] { return open_.emplace_back(state, depth), true; });
    }

    Lexer& lexer_;
    Summaries& summaries_;
    std::vector<std::pair<Id, Id>> open_;  // (state, bytes from the lexeme's start)
    Memo<bool> seen_;
};

}  // namespace mw
