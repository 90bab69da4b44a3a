// The Earley chart. A row is the Earley set at a lexeme boundary. Rows are interned by their kernel items.
#pragma once

#include <deque>

#include "progress.hpp"

namespace mw {

struct Item {
    Id rule;
    Id origin;    // the row where the rule was predicted, or NONE for the start item
    Id progress;  // an interned Progress, or NONE unless the rule is a Members list
    Id rest;      // what is left to match of the rule or the current member, or AT_KEY
    auto operator<=>(const Item&) const = default;
};

class Chart {
  public:
    static constexpr Id AT_KEY = NONE;
    static constexpr Id BY_SYMBOL = NONE, BY_SEPARATOR = NONE - 1, BY_CLOSE = NONE - 2;

    // An Earley item whose dot is before `symbol`.
    struct Wait {
        Id symbol;
        Id way;  // a BY_* constant, or the index of the member whose key is `symbol`
        Item item;
    };

    // The range of a row's `waits` that expect one symbol.
    struct Group {
        Id symbol, begin, end;
        bool captures = false;  // the lexeme is an open member's key, whose text is recorded to bar duplicates
        Id next = NONE;         // cached: the next row when only this symbol matches
        Id stamp = 0;
    };

    struct Row {
        bool accepts;
        Id scans = 0;  // the first `scans` groups expect lexemes, the others rules
        std::vector<Wait> waits = {};
        std::vector<Group> groups = {};
    };

    // A matched lexeme. `key` is its text, if the group captures and the text is known.
    struct Match {
        Id row, group;
        std::optional<std::vector<Id>> key = {};
    };

    Chart(Ledger& ledger, Lexer& lexer, Grammar& grammar)
        : ledger_(ledger), lexer_(lexer), grammar_(grammar), kernels_(ledger), progresses_(ledger),
          predicted_(grammar.rules.size(), 0) {}

    const Row& operator[](Id row) const { return rows_[row]; }

    Id start() {
        const Item item = begin(0, NONE);
        kernel_.assign(1, item);
        return intern(!grammar_.rules[0].members && grammar_.bodies.nullable(item.rest));
    }

    Id stopped() { return kernel_.clear(), intern(true); }

    Id after(std::span<const Match> matches) {
        Group& only = rows_[matches[0].row].groups[matches[0].group];
        if (matches.size() > 1 || matches[0].key) return complete(matches);
        return only.next != NONE ? only.next : only.next = complete(matches);
    }

    Id calls(Id row, Id rule) const {
        const auto& groups = rows_[row].groups;
        const auto found = std::ranges::lower_bound(groups.begin() + rows_[row].scans, groups.end(), rule_symbol(rule),
                                                    {}, &Group::symbol);
        return Id(found - groups.begin());
    }

    const Members& members(const Item& item) const { return *grammar_.rules[item.rule].members; }
    Progress progress(const Item& item) const { return {members(item), progresses_[item.progress]}; }

    Item advance(const Wait& wait, const std::optional<std::vector<Id>>& key = {}) {
        Item item = wait.item;
        if (wait.way == BY_SYMBOL) item.rest = grammar_.bodies.derive(item.rest, wait.symbol);
        else if (wait.way == BY_SEPARATOR) item.rest = AT_KEY;
        else if (wait.way == BY_CLOSE) item.rest = Regexes::EPSILON, item.progress = NONE;
        else {
            Id keys = progress(item).open_keys();
            if (key && wait.way >= members(item).named) keys = lexer_.regexes.with_word(keys, *key);
            item.rest = members(item).members[wait.way].value;
            item.progress = progresses_.intern(progress(item).after(wait.way, keys));
        }
        return item;
    }

  private:
    Item begin(Id index, Id origin) {
        const Rule& rule = grammar_.rules[index];
        if (!rule.members) return {index, origin, NONE, rule.body};
        return {index, origin, progresses_.intern(Progress::start(*rule.members)), Regexes::EPSILON};
    }

    Id complete(std::span<const Match> matches) {
        kernel_.clear(), moved_.clear();
        auto move = [&](Id row, const Group& group, const std::optional<std::vector<Id>>& key) {
            for (Id i = group.begin; i < group.end; ++i) moved_.push_back(advance(rows_[row].waits[i], key));
            ledger_.spend(8 * (group.end - group.begin));
        };
        for (const Match& match : matches) move(match.row, rows_[match.row].groups[match.group], match.key);

        bool accepts = false;
        for (const Id stamp = ++stamp_; !moved_.empty();) {
            const Item item = moved_.back();
            moved_.pop_back();
            if (item.progress != NONE || item.rest != Regexes::EPSILON) kernel_.push_back(item);
            if (item.progress != NONE || !grammar_.bodies.nullable(item.rest)) continue;
            if (item.origin == NONE) {
                accepts = true;
                continue;
            }
            Group& callers = rows_[item.origin].groups[calls(item.origin, item.rule)];
            if (std::exchange(callers.stamp, stamp) != stamp) move(item.origin, callers, {});
        }
        return intern(accepts);
    }

    Id intern(bool accepts) {
        unite(kernel_, &Item::rest, [&](const Item& item, Id a, Id b) {
            return item.progress == NONE ? grammar_.bodies.united(a, b) : NONE;
        });
        const Words items = as_words(kernel_);
        key_.assign(items.begin(), items.end());
        key_.push_back(accepts);
        const Id kernel = kernels_.intern(key_);
        if (kernel >= row_of_.size()) row_of_.resize(kernel + 1, NONE);
        if (row_of_[kernel] == NONE) {
            rows_.push_back(close(accepts));
            row_of_[kernel] = Id(rows_.size() - 1);
        }
        return row_of_[kernel];
    }

    // Earley prediction from the kernel items. No symbol is nullable, so nothing completes here.
    Row close(bool accepts) {
        const Id stamp = ++stamp_;
        waits_.clear();
        for (const Item& item : kernel_) expect(item);
        for (size_t i = 0; i < waits_.size(); ++i) {
            const Id symbol = waits_[i].symbol;
            if (is_rule(symbol) && std::exchange(predicted_[symbol_index(symbol)], stamp) != stamp)
                expect(begin(symbol_index(symbol), Id(rows_.size())));
        }
        ledger_.spend(16 * waits_.size());
        std::ranges::sort(waits_, {}, [](const Wait& wait) { return std::rotr(wait.symbol, 1); });

        groups_.clear();
        Id scans = 0;
        for (Id i = 0; i < waits_.size(); ++i) {
            const Wait& wait = waits_[i];
            if (!i || wait.symbol != waits_[i - 1].symbol)
                groups_.push_back({wait.symbol, i, i}), scans += !is_rule(wait.symbol);
            groups_.back().end = i + 1;
            groups_.back().captures |= wait.way < BY_CLOSE && wait.way >= members(wait.item).named;
        }
        ledger_.hold(sizeof(Row) + 32 + waits_.size() * sizeof(Wait) + groups_.size() * sizeof(Group));
        return {accepts, scans, waits_, groups_};
    }

    void expect(const Item& item) {
        auto scan = [&](Id state, Id way) { waits_.push_back({lexeme_symbol(state), way, item}); };
        if (item.rest == AT_KEY) return offer_keys(item, [&](Id key, Id index) { return scan(key, index), true; });

        symbols_.clear();
        grammar_.bodies.first_sets(item.rest, symbols_);
        for (Id set : symbols_) waits_.push_back({grammar_.bodies.parts(set)[0], BY_SYMBOL, item});
        if (item.progress == NONE || !grammar_.bodies.nullable(item.rest)) return;

        const Members& list = members(item);
        const bool begun = progress(item).count();
        if (progress(item).can_close()) scan(begun ? list.close : list.empty, BY_CLOSE);
        offer_keys(item, [&](Id, Id) { return scan(begun ? list.separator : list.first, BY_SEPARATOR), false; });
    }

    template <class Offer>
    void offer_keys(const Item& item, Offer offer) {
        const Members& list = members(item);
        const Progress now = progress(item);
        now.offer([&](Id index) {
            const Id key = list.members[index].key,
                     unused = index < list.named ? key : lexer_.without(key, now.open_keys());
            return unused == Lexer::DEAD || offer(unused, index);
        });
    }

    Ledger& ledger_;
    Lexer& lexer_;
    Grammar& grammar_;
    Interner kernels_, progresses_;
    std::vector<Id> row_of_;  // by kernel; NONE if building the row hit the work limit
    std::deque<Row> rows_;
    std::vector<Id> predicted_;
    Id stamp_ = 0;
    std::vector<Item> kernel_, moved_;  // scratch buffers, as are those below
    std::vector<Wait> waits_;
    std::vector<Group> groups_;
    std::vector<Id> key_, symbols_;
};

}  // namespace mw
