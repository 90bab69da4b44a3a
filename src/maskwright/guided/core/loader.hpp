// Reads the compiler's expressions (compiler/expressions.py) into a Grammar.
#pragma once

#include <nanobind/nanobind.h>

#include "grammar.hpp"

namespace mw {

namespace nb = nanobind;

// Caches expressions that many grammars share, by Python object address. `held` keeps those objects alive, so that
// their addresses are not reused.
struct Recurring {
    explicit Recurring(Ledger& ledger) : ledger(ledger), regexes(ledger) {}

    Ledger& ledger;
    Memo<> regexes;
    std::vector<nb::object> held;
};

class Loader {
  public:
    // `spellable` holds the characters that the vocabulary can produce without an escape.
    Loader(Ledger& ledger, Lexer& lexer, Recurring& recurring, Grammar& grammar, std::span<const Range> spellable)
        : ledger_(ledger), lexer_(lexer), recurring_(recurring), grammar_(grammar), spellable_(spellable) {}

    void load(nb::handle rules) {
        const nb::list list = nb::cast<nb::list>(rules);
        rule_count_ = Id(list.size());
        if (!rule_count_) throw nb::value_error("a grammar needs a rule");
        for (nb::handle rule : list) {
            if (tag(rule) == "members") grammar_.rules.push_back({.members = members(rule)});
            else grammar_.rules.push_back({body(rule)});
        }
        Pruner(ledger_, grammar_).run();
    }

    // Loads a regex over all of Unicode, whatever the vocabulary.
    Id language(nb::handle expression) { return regex(expression, ESCAPED); }

  private:
    enum Level : Id { BODY, TEXT, ESCAPED, LEXEME };  // the context in which an expression is loaded

    static size_t size(nb::handle tuple) { return PyTuple_Check(tuple.ptr()) ? PyTuple_GET_SIZE(tuple.ptr()) : 0; }

    static nb::handle at(nb::handle tuple, size_t index) {
        if (index >= size(tuple)) throw nb::value_error("not an expression");
        return PyTuple_GET_ITEM(tuple.ptr(), index);
    }

    static std::string_view name(nb::handle text) {
        Py_ssize_t length;
        const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &length);
        if (!bytes) throw nb::python_error();
        return {bytes, size_t(length)};
    }

    static std::string_view tag(nb::handle expression) {
        return PyUnicode_Check(expression.ptr()) ? "" : name(at(expression, 0));
    }

    static Id count(nb::handle number) {
        if (number.is_none()) return UNBOUNDED;
        if (Id value; nb::try_cast(number, value) && value < Id{1} << 31) return value;
        throw Refusal("a count is larger than the limit of 2,147,483,647");
    }

    template <class Read>
    static Id memoised(Memo<>& memo, nb::handle expression, Level level, Read read) {
        const auto address = uint64_t(reinterpret_cast<uintptr_t>(expression.ptr()));
        return memo.get(Id(address >> 32) << 2 | level, Id(address), read);
    }

    // Expressions are DAGs, so each shared node is loaded once per level.
    template <class Read>
    Id once(nb::handle expression, Level level, Read read) {
        const Ledger::Level guard(ledger_);
        python_bytes_ += 48 + 40 * size(expression);
        return Py_REFCNT(expression.ptr()) == 1 ? read() : memoised(read_, expression, level, read);
    }

    Id recurring(nb::handle expression, Level level) {
        return memoised(recurring_.regexes, expression, level, [&] {
            const size_t before = python_bytes_;
            const Id r = regex(at(expression, 1), level);
            recurring_.held.push_back(nb::borrow(expression));
            recurring_.ledger.hold(python_bytes_ - before);
            return r;
        });
    }

    // Loads the operators common to rule bodies and lexemes: repeat, cat and alt. Returns NONE for any other tag.
    template <class Read>
    Id compose(Regexes& regexes, nb::handle expression, Read read) {
        const std::string_view kind = tag(expression);
        if (kind == "repeat")
            return regexes.repeat(read(at(expression, 1)), count(at(expression, 2)), count(at(expression, 3)));
        if (kind != "cat" && kind != "alt") return NONE;
        const std::vector<Id> parts = operands(expression, read);
        return kind == "alt" ? regexes.alt(parts) : chain(regexes, parts);
    }

    template <class Read>
    static std::vector<Id> operands(nb::handle expression, Read read) {
        std::vector<Id> parts(size(expression) - 1);
        for (size_t i = 0; i < parts.size(); ++i) parts[i] = read(at(expression, i + 1));
        return parts;
    }

    // Short concatenations nest to the right, which makes a derivative O(1). Long ones are split in half, to keep
    // recursion shallow.
    static Id chain(Regexes& regexes, Words parts) {
        const size_t half = parts.size() / 2;
        if (parts.size() > 64)
            return regexes.cat(chain(regexes, parts.first(half)), chain(regexes, parts.subspan(half)));
        Id r = Regexes::EPSILON;
        for (size_t i = parts.size(); i--;) r = regexes.cat(parts[i], r);
        return r;
    }

    Id body(nb::handle expression) {
        Regexes& bodies = grammar_.bodies;
        return once(expression, BODY, [&] {
            if (const Id r = compose(bodies, expression, [&](nb::handle part) { return body(part); }); r != NONE)
                return r;
            if (tag(expression) == "rule") {
                if (count(at(expression, 1)) >= rule_count_) throw nb::value_error("no such rule");
                return bodies.single(rule_symbol(count(at(expression, 1))));
            }
            Lexeme read = lexeme(expression);
            Id state = lexer_.state(read);
            const bool optional = lexer_.accepts(state);
            if (optional) read.min = 1, state = lexer_.state(read);
            const Id r = state == Lexer::DEAD ? Regexes::NOTHING : bodies.single(lexeme_symbol(state));
            return optional ? bodies.either(r, Regexes::EPSILON) : r;
        });
    }

    Lexeme lexeme(nb::handle expression) {
        if (tag(expression) != "lexeme") return {regex(expression, TEXT)};
        const std::string_view name_of_encoding = name(at(expression, 2));
        const Encoding encoding = name_of_encoding == "json"      ? Encoding::JSON
                                  : name_of_encoding == "sparing" ? Encoding::SPARING
                                  : name_of_encoding == "simple"  ? Encoding::SIMPLE
                                                                  : Encoding::TEXT;
        Lexeme read{regex(at(expression, 1), has_escapes(encoding) ? ESCAPED : TEXT), count(at(expression, 4)),
                    count(at(expression, 5)), encoding};
        if (nb::cast<bool>(at(expression, 3))) read.decoder.phase = Decoder::OPENING;
        return read;
    }

    Id state(nb::handle expression) {
        const Id found = once(expression, LEXEME, [&] { return lexer_.state(lexeme(expression)); });
        if (lexer_.accepts(found)) throw nb::value_error("a key or bracket matches the empty text");
        return found;
    }

    Id regex(nb::handle expression, Level level) {
        Regexes& regexes = lexer_.regexes;
        auto read = [&](nb::handle part) { return regex(part, level); };
        return once(expression, level, [&] {
            const std::string_view kind = tag(expression);
            if (kind.empty()) return literal(expression, level);
            if (const Id r = compose(regexes, expression, read); r != NONE) return r;
            if (kind == "not") return regexes.negate(read(at(expression, 1)));
            if (kind == "look") return regexes.look(read(at(expression, 1)));
            if (kind == "multiple") return regexes.remainder(std::max<Id>(count(at(expression, 1)), 1), 0);
            if (kind == "chars") return chars(expression, level);
            if (kind == "spans") return spans(expression);
            if (kind == "and") return regexes.all_of(operands(expression, read));
            if (kind == "recurring") return recurring(expression, level);
            throw nb::value_error("not an expression over characters");
        });
    }

    Id literal(nb::handle text, Level level) {
        Id r = Regexes::EPSILON;
        for (Py_ssize_t i = PyUnicode_GET_LENGTH(text.ptr()); i--;) {
            const Id c = PyUnicode_READ_CHAR(text.ptr(), i);
            const auto range = std::ranges::lower_bound(alphabet(level), c, {}, &Range::last);
            if (range == alphabet(level).end() || range->first > c) return Regexes::NOTHING;
            r = lexer_.regexes.cat(lexer_.regexes.single(c), r);
        }
        return r;
    }

    // Ignores `spellable_`: spans occur only in JSON strings, which can escape any character but a lone surrogate.
    Id spans(nb::handle expression) {
        std::vector<Id> text;
        for (size_t i = 1; i < size(expression); ++i) {
            const nb::str passage = nb::cast<nb::str>(at(at(expression, i), 0));
            const nb::bytes flags = nb::cast<nb::bytes>(at(at(expression, i), 1));
            if (flags.size() != nb::len(passage)) throw nb::value_error("each character needs its flags");
            for (Py_ssize_t place = 0; place < PyUnicode_GET_LENGTH(passage.ptr()); ++place) {
                const Id c = PyUnicode_READ_CHAR(passage.ptr(), place);
                const bool is_surrogate = c >= SURROGATES.first && c <= SURROGATES.last;
                text.push_back(is_surrogate ? Substrings::BREAK : Substrings::symbol(c, flags.c_str()[place]));
            }
            text.push_back(Substrings::BREAK);
        }
        return lexer_.regexes.spans(text);
    }

    Id chars(nb::handle expression, Level level) {
        std::vector<Range> ranges;
        for (size_t i = 1, end = size(expression); i < end; i += 2) {
            const Range range{count(at(expression, i)), count(at(expression, i + 1))};
            auto known = std::ranges::lower_bound(alphabet(level), range.first, {}, &Range::last);
            for (; known != alphabet(level).end() && known->first <= range.last; ++known)
                ranges.push_back({std::max(range.first, known->first), std::min(range.last, known->last)});
        }
        ledger_.spend(4 * ranges.size());
        return lexer_.regexes.set(std::move(ranges));
    }

    std::span<const Range> alphabet(Level level) const {
        return level == TEXT ? spellable_ : lexer_.regexes.ranges(Regexes::ANY_CHAR);
    }

    Members members(nb::handle rule) {
        const nb::handle marks = at(rule, 1), all = at(rule, 2);
        Members list{state(at(marks, 0)),
                     state(at(marks, 1)),
                     state(at(marks, 2)),
                     state(at(marks, 3)),
                     {},
                     count(at(rule, 3)),
                     count(at(rule, 4)),
                     count(at(rule, 5)),
                     count(at(rule, 6)),
                     nb::cast<bool>(at(rule, 7))};
        if (list.ordered > list.named || list.named > size(all)) throw nb::value_error("no such member");
        for (Id index = 0, end = Id(size(all)); index < end; ++index) {
            const nb::handle member = at(all, index);
            const Id key = state(at(member, 0));
            list.members.push_back({key, body(at(member, 1)), nb::cast<bool>(at(member, 2)),
                                    index < list.named ? 1 : supply(key, list.min)});
            if (list.members.back().required) list.required.push_back(index);
        }
        ledger_.hold(sizeof(Rule) + list.members.size() * sizeof(Members::Member));
        return list;
    }

    // Counts the distinct texts of a lexeme, up to `enough`.
    Id supply(Id start, Id enough) {
        enough = std::max<Id>(enough, 1);
        return lexer_.is_endless(start) ? enough : lexer_.shortest_texts(start, enough).count;
    }

    Ledger& ledger_;
    Lexer& lexer_;
    Recurring& recurring_;
    Grammar& grammar_;
    std::span<const Range> spellable_;
    Memo<> read_;
    size_t python_bytes_ = 0;  // estimated memory of the Python expressions loaded so far
    Id rule_count_ = 0;
};

}  // namespace mw
