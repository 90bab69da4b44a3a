// The grammar that every constraint is lowered to: rules whose bodies are regexes over lexemes and rules.
#pragma once

#include <limits>
#include <optional>

#include "lexer.hpp"

namespace mw {

// A grammar symbol is a lexeme's start state or a rule's index. The low bit tells which.
inline Id lexeme_symbol(Id state) { return state << 1; }
inline Id rule_symbol(Id rule) { return rule << 1 | 1; }
inline bool is_rule(Id symbol) { return symbol & 1; }
inline Id symbol_index(Id symbol) { return symbol >> 1; }

// A bracketed list in which no key repeats: a JSON object, or an array of unique items.
struct Members {
    struct Member {
        Id key;    // a lexeme
        Id value;  // an expression over symbols
        bool required;
        Id supply = 1;  // the number of distinct keys that it matches, capped at `min`
    };

    Id empty, first, separator, close;  // lexemes; `first` precedes the first key
    std::vector<Member> members;        // ordered members, then unordered ones, then open ones
    Id ordered, named;                  // end indices of the first two groups; an open member matches many keys
    Id min, max;
    bool waits_for_required;        // no member comes before a required one that is listed before it
    std::vector<Id> required = {};  // indices into `members`
    Id open_supply = 0;
};

struct Rule {
    Id body = Regexes::NOTHING;
    std::optional<Members> members = {};  // in place of a body
};

// Rule 0 is the start rule. After loading, every symbol is productive and matches only non-empty text.
struct Grammar {
    explicit Grammar(Ledger& ledger) : bodies(ledger) {}

    Regexes bodies;
    std::vector<Rule> rules;
};

using Weight = double;
constexpr Weight IMPOSSIBLE = std::numeric_limits<Weight>::infinity();

// Computes the minimum weight of each rule and expression from the lexemes' weights. Any positive weights show which
// parts are productive; byte lengths give the length of the shortest completion.
template <class WeighLexeme>
class Scale {
  public:
    // `lexeme(state, used)` weighs a lexeme, of which up to `used` texts are taken.
    Scale(Ledger& ledger, const Grammar& grammar, WeighLexeme lexeme)
        : lexeme(lexeme), ledger_(ledger), grammar_(grammar), rules_(grammar.rules.size(), IMPOSSIBLE) {
        // Fixed-point iteration. Rules mostly call later ones, so reverse order usually converges in two rounds.
        for (bool changed = true; changed;) {
            changed = false;
            known_.clear();
            for (Id index = Id(rules_.size()); index--;) {
                const Weight weight = whole(grammar.rules[index]);
                if (weight < rules_[index]) rules_[index] = weight, changed = true;
            }
        }
    }

    WeighLexeme lexeme;

    Weight rule(Id index) const { return rules_[index]; }

    Weight body(Id r) {
        if (r >= known_.size()) known_.resize(r + 1, -1);
        if (known_[r] >= 0) return known_[r];
        const Weight weight = weigh(r);
        return known_[r] = weight;
    }

    Weight member(const Members& list, Id index, Id used) {
        const Members::Member& member = list.members[index];
        return lexeme(member.key, index < list.named ? 0 : used) + body(member.value) + lexeme(list.separator);
    }

    // The minimum weight of at least `count` more members, all required ones included, with their separators and the
    // closing bracket. The list then has at most `used` open keys.
    template <class IsLeft>
    Weight members(const Members& list, Id count, IsLeft is_left, Id used) {
        Weight weight = lexeme(list.close);
        ledger_.spend(list.required.size());
        for (Id index : list.required)
            if (is_left(index)) weight += member(list, index, used), count -= count > 0;
        if (!count) return weight;
        ledger_.spend(4 * list.members.size());
        std::vector<std::pair<Weight, Id>> optional;
        for (Id index = 0; index < list.members.size(); ++index)
            if (!list.members[index].required && is_left(index))
                optional.emplace_back(member(list, index, used), list.members[index].supply);
        std::ranges::sort(optional);
        for (auto [each, supply] : optional)
            if (const Id taken = std::min(count, supply)) weight += each * taken, count -= taken;
        return count ? IMPOSSIBLE : weight;
    }

  private:
    Weight whole(const Rule& rule) {
        ledger_.spend(4);
        if (!rule.members) return body(rule.body);
        const Members& list = *rule.members;
        const Id fewest = std::max(list.min, Id(list.required.size()));
        if (fewest > list.max) return IMPOSSIBLE;
        if (!fewest) return lexeme(list.empty);
        return lexeme(list.first) - lexeme(list.separator) + members(list, fewest, [](Id) { return true; }, list.min);
    }

    Weight weigh(Id r) {
        const Ledger::Level level(ledger_);
        const Regexes& bodies = grammar_.bodies;
        const Words parts = bodies.parts(r);
        ledger_.spend(2 + parts.size());
        Weight weight = IMPOSSIBLE;
        switch (bodies.kind(r)) {
            case Regexes::EMPTY: return 0;
            case Regexes::SET:
                return is_rule(parts[0]) ? rules_[symbol_index(parts[0])] : lexeme(symbol_index(parts[0]));
            case Regexes::CAT: return body(parts[0]) + body(parts[1]);
            case Regexes::REPEAT: return parts[1] ? parts[1] * body(parts[0]) : 0;
            case Regexes::ALT:
                for (Id part : parts) weight = std::min(weight, body(part));
                [[fallthrough]];
            default: return weight;
        }
    }

    Ledger& ledger_;
    const Grammar& grammar_;
    std::vector<Weight> rules_, known_;
};

// Removes unproductive expressions, and makes each reference to a nullable rule optional.
class Pruner {
  public:
    Pruner(Ledger& ledger, Grammar& grammar) : ledger_(ledger), grammar_(grammar), scale_(ledger, grammar, {}) {}

    void run() {
        if (scale_.rule(0) == IMPOSSIBLE) throw NamedRefusal("Unsatisfiable");
        for (Id index = 0; index < grammar_.rules.size(); ++index)
            all_plain_ &= scale_.rule(index) != IMPOSSIBLE && scale_.rule(index) != 0;
        for (Rule& rule : grammar_.rules) {
            if (rule.members) prune(*rule.members);
            else rule.body = prune(rule.body);
        }
    }

  private:
    struct One {
        Weight operator()(Id state, Id = 0) const { return state == Lexer::DEAD ? IMPOSSIBLE : 1; }
    };

    void prune(Members& list) {
        const std::vector<Members::Member> all = std::move(list.members);
        const Id ordered = list.ordered, named = list.named;
        list.members.clear(), list.required.clear();
        for (Id index = 0; index < all.size(); ++index) {
            Members::Member member = all[index];
            member.value = prune(member.value);
            if (member.key == Lexer::DEAD || member.value == Regexes::NOTHING) {
                list.ordered -= index < ordered, list.named -= index < named;
                continue;
            }
            if (member.required) list.required.push_back(Id(list.members.size()));
            if (index >= named)
                list.open_supply = Id(std::min<uint64_t>(list.min, uint64_t(list.open_supply) + member.supply));
            list.members.push_back(member);
        }
    }

    Id prune(Id r) {
        if (all_plain_) return r;
        const Ledger::Level level(ledger_);
        Regexes& bodies = grammar_.bodies;
        const Words parts = bodies.parts(r);
        return pruned_.get(r, 0, [&] {
            if (scale_.body(r) == IMPOSSIBLE) return Regexes::NOTHING;
            switch (bodies.kind(r)) {
                case Regexes::SET: return scale_.body(r) ? r : bodies.either(r, Regexes::EPSILON);
                case Regexes::CAT: return bodies.cat(prune(parts[0]), prune(parts[1]));
                case Regexes::REPEAT: return bodies.repeat(prune(parts[0]), parts[1], parts[2]);
                case Regexes::ALT: {
                    std::vector<Id> options;
                    for (Id part : parts) options.push_back(prune(part));
                    return bodies.alt(options);
                }
                default: return r;
            }
        });
    }

    Ledger& ledger_;
    Grammar& grammar_;
    Scale<One> scale_;
    Memo<> pruned_;
    bool all_plain_ = true;
};

}  // namespace mw
