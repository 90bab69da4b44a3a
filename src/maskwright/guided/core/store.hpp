// Owns all cached tables of one vocabulary, and bounds their memory by clearing them all at once.
//
// Outside code holds only ids into them. Guides keep their rules and matchers their tokens, so both can be rebuilt.
// Every call holds the store's `Lock`. It needs the GIL only to load a grammar or to clear the tables.
#pragma once

#include <mutex>
#include <unordered_map>

#include "fitter.hpp"
#include "loader.hpp"
#include "warmer.hpp"

namespace mw {

// The tables that all grammars share.
struct Shared {
    Shared(Ledger& whole, Trie& trie)
        : ledger(&whole), lexer(ledger), summaries(ledger, lexer, trie), recurring(ledger), edited_masks(ledger) {}

    Ledger ledger;
    Lexer lexer;
    Summaries summaries;
    Recurring recurring;
    Interner edited_masks;  // gives an id to a mask with a matcher's own changes
};

// The tables of one grammar.
class Machine {
  public:
    Machine(Ledger& whole, const Vocabulary& vocabulary, Trie& trie, Shared& shared,
            const std::vector<Range>& spellable, nb::handle rules)
        : ledger(&whole), grammar(ledger), parser(ledger, shared.lexer, load(shared, spellable, rules)),
          successors(ledger, vocabulary, trie, shared.summaries.unions, shared.lexer, parser),
          masker(ledger, trie, shared.lexer, shared.summaries, parser, successors), start(parser.start()),
          vocabulary_(vocabulary), trie_(trie), shared_(shared) {}

    Ledger ledger;
    Grammar grammar;
    Parser parser;
    Successors successors;
    Masker masker;
    const Id start;

    Closer& closer() {
        return closer_ ? *closer_ : closer_.emplace(ledger, vocabulary_, trie_, shared_.lexer, grammar, parser);
    }

    Fitter& fitter() {
        return fitter_ ? *fitter_
                       : fitter_.emplace(ledger, shared_.lexer, shared_.summaries.sets, parser, successors, masker,
                                         closer());
    }

  private:
    Grammar& load(Shared& shared, const std::vector<Range>& spellable, nb::handle rules) {
        Loader(ledger, shared.lexer, shared.recurring, grammar, spellable).load(rules);
        return grammar;
    }

    const Vocabulary& vocabulary_;
    const Trie& trie_;
    Shared& shared_;
    std::optional<Closer> closer_;
    std::optional<Fitter> fitter_;
};

class Store {
  public:
    // No thread waits for the lock while it holds the GIL, so the lock's owner may take the GIL. It is recursive, since
    // Python's garbage collector can destroy a guide during a load.
    class Lock {
      public:
        // Requires the GIL.
        explicit Lock(Store& store) : lock_(store.mutex_, std::try_to_lock) {
            if (lock_) return;
            const nb::gil_scoped_release released;
            lock_.lock();
        }

        Lock(Store& store, const nb::gil_scoped_release&) : lock_(store.mutex_) {}

      private:
        std::unique_lock<std::recursive_mutex> lock_;
    };

    // While it lives, new guides start from empty tables, and the others must not be used. Requires the lock.
    class Scratch {
      public:
        explicit Scratch(Store& store)
            : store_(store), shared_(std::exchange(store.shared, store.empty_tables())),
              excused_(std::exchange(store.excused_, SIZE_MAX / 2)) {}
        ~Scratch() {
            store_.shared = std::move(shared_), store_.excused_ = excused_, store_.ledger.cap(Ledger::ANY_WORK);
        }

      private:
        Store& store_;
        std::unique_ptr<Shared> shared_;
        size_t excused_;
    };

    Store(Vocabulary tokens, size_t max_bytes, int64_t max_work)
        : vocabulary(std::move(tokens)), trie(vocabulary), max_bytes_(max_bytes), max_work_(max_work) {
        Shapes::add_to(trie);
        trie.add_checkpoints();
        trie.reserve_for_unions();
        find_spellable();
        clear();
    }

    const Vocabulary vocabulary;
    Trie trie;
    Ledger ledger;
    std::unique_ptr<Shared> shared;
    uint64_t era = 0;  // the cache generation, unique across stores; ids are valid for one era

    // Starts a call from Python. The memory limit is enforced only here, so ids stay valid within a call.
    void begin() {
        if (ledger.bytes() > max_bytes_ + excused_) clear();
        ledger.allow(max_work_);
    }

    void renew_work() { ledger.allow(max_work_); }

    // A mask gets a part of a call's work, so that the closer can still afford the state where a mask cannot.
    // It gets less when the budget is nearly spent, since closing then loses little.
    void limit_to_mask(bool is_closing) { ledger.allow(max_work_ / (is_closing ? 20 : 4)); }

    // Exempts from the limit what live matchers needed for their replay, or they could clear the store at every step.
    void excuse(size_t bytes) { excused_ += bytes; }

    void clear() {
        const nb::gil_scoped_acquire gil;
        static uint64_t eras = 0;
        machines_.clear();
        shared.reset();
        shared = empty_tables();
        era = ++eras, excused_ = 0;
    }

    Machine& machine(const void* guide, nb::handle rules) {
        if (Machine* found = find(guide)) return *found;
        const nb::gil_scoped_acquire gil;
        return *(machines_[guide] = std::make_unique<Machine>(ledger, vocabulary, trie, *shared, spellable_, rules));
    }

    Machine* find(const void* guide) const {
        const auto found = machines_.find(guide);
        return found == machines_.end() ? nullptr : found->second.get();
    }

    void forget(const void* guide) { machines_.erase(guide); }

  private:
    std::unique_ptr<Shared> empty_tables() {
        ledger.allow(Ledger::ANY_WORK);
        return std::make_unique<Shared>(ledger, trie);
    }

    // Finds the characters that the vocabulary can produce: as one token, or as one single-byte token per byte.
    void find_spellable() {
        std::vector<bool> can_write(LAST_CHAR + 1);
        bool has_byte[256] = {};
        for (const std::string& token : vocabulary.tokens) {
            if (token.size() == 1) has_byte[uint8_t(token[0])] = true;
            Decoder decoder;
            size_t used = 0;
            for (Id c = NONE; used < token.size() && c == NONE;)
                if (c = decoder.feed(Encoding::TEXT, token[used++]); c != NONE && used == token.size())
                    can_write[c] = true;
        }
        auto by_bytes = [&](auto& self, Decoder decoder) -> void {
            for (int byte = decoder.inside_char() ? 0x80 : 0; byte < (decoder.inside_char() ? 0xC0 : 256); ++byte) {
                Decoder next = decoder;
                if (!has_byte[byte]) continue;
                if (const Id c = next.feed(Encoding::TEXT, uint8_t(byte)); c != NONE) can_write[c] = true;
                else if (next.phase != Decoder::BROKEN) self(self, next);
            }
        };
        by_bytes(by_bytes, {});
        for (Id c = 0; c <= LAST_CHAR; ++c) {
            if (!can_write[c]) continue;
            if (c && can_write[c - 1]) spellable_.back().last = c;
            else spellable_.push_back({c, c});
        }
    }

    std::recursive_mutex mutex_;
    size_t max_bytes_, excused_ = 0;
    int64_t max_work_;
    std::vector<Range> spellable_;
    std::unordered_map<const void*, std::unique_ptr<Machine>> machines_;
};

// A compiled grammar. Its Machine is rebuilt on demand after the store is cleared.
class Guide {
  public:
    Guide(std::shared_ptr<Store> owner, nb::object rules, int64_t max_work)
        : store(std::move(owner)), rules_(std::move(rules)) {
        const Store::Lock lock(*store);
        store->begin();
        store->ledger.allow(max_work);
        machine();
    }
    Guide(const Guide&) = delete;
    ~Guide() {
        const Store::Lock lock(*store);
        store->forget(this);
    }

    const std::shared_ptr<Store> store;

    void warm_up(int64_t work) const {
        const Store::Lock lock(*store);
        store->begin();
        const Grammar& grammar = machine().grammar;
        store->ledger.allow(work);
        try {
            Warmer(store->shared->lexer, store->shared->summaries).warm_up(grammar);
        } catch (const Refusal&) {  // the rest is left to the masks
        }
    }

    Machine& machine() const { return store->machine(this, rules_); }
    size_t bytes() const { return store->find(this) ? store->find(this)->ledger.bytes() : 0; }

  private:
    nb::object rules_;
};

}  // namespace mw
