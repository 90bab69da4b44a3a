// The core's containers, and the Ledger that accounts for their work and memory.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <span>
#include <stdexcept>
#include <string_view>
#include <utility>
#include <vector>

namespace mw {

using Id = uint32_t;
using Words = std::span<const Id>;
constexpr Id NONE = ~Id{0};
constexpr Id UNBOUNDED = NONE;

// Becomes a ConstraintError in Python. Tables hold only finished results, so they stay valid after a throw.
struct Refusal : std::runtime_error {
    using std::runtime_error::runtime_error;
};

// A Refusal whose message is the name of the exception class in guided/errors.py to raise.
struct NamedRefusal : Refusal {
    using Refusal::Refusal;
};

// Counts the work of one call, and the bytes of a group of tables. A child ledger also charges its parent.
class Ledger {
  public:
    Ledger() = default;
    explicit Ledger(Ledger* whole) : whole_(whole) {}
    Ledger(const Ledger&) = delete;
    ~Ledger() {
        if (whole_ != this) whole_->bytes_ -= bytes_;
    }

    static constexpr int64_t ANY_WORK = int64_t{1} << 62;

    void allow(int64_t work) { whole_->limit_ = std::min(spent() + work, whole_->cap_), whole_->depth_ = 0; }

    // No later `allow` lets the total spent pass `total`.
    void cap(int64_t total) { whole_->cap_ = total; }
    int64_t spent() const { return whole_->spent_; }

    // One unit is about one step of a walk over the token trie.
    void spend(size_t work) {
        if ((whole_->spent_ += int64_t(work)) > whole_->limit_) throw NamedRefusal("TooMuchWork");
    }

    void hold(size_t bytes) {
        bytes_ += bytes;
        if (whole_ != this) whole_->bytes_ += bytes;
    }

    size_t bytes() const { return bytes_; }

    // A scope guard that limits the depth of recursion over user input.
    class Level {
      public:
        explicit Level(Ledger& ledger) : depth_(ledger.whole_->depth_) {
            if (++depth_ > MAX_DEPTH) throw NamedRefusal("TooDeep");
        }
        ~Level() { --depth_; }

      private:
        static constexpr int MAX_DEPTH = 1200;  // fits the 512 KB stack that some systems give a thread
        int& depth_;
    };

  private:
    Ledger* whole_ = this;
    int64_t spent_ = 0, limit_ = 0, cap_ = ANY_WORK;
    size_t bytes_ = 0;
    int depth_ = 0;
};

inline uint64_t mix(uint64_t x) {
    x *= 0x9E3779B97F4A7C15ull;
    return x ^ (x >> 32);
}

inline Words words_of(std::initializer_list<Id> list) { return {list.begin(), list.size()}; }

template <class T>
void sort_unique(std::vector<T>& values) {
    if (values.size() < 2) return;
    std::sort(values.begin(), values.end());
    values.erase(std::unique(values.begin(), values.end()), values.end());
}

// Reinterprets a vector of structs of ids as the words that an Interner takes, and back.
template <class T>
Words as_words(const std::vector<T>& records) {
    return {reinterpret_cast<const Id*>(records.data()), records.size() * (sizeof(T) / sizeof(Id))};
}

template <class T>
std::span<const T> as_records(Words words) {
    return {reinterpret_cast<const T*>(words.data()), words.size() / (sizeof(T) / sizeof(Id))};
}

// Gives each distinct sequence of words a dense id from 0. A stored sequence never moves.
class Interner {
  public:
    // `side_bytes` is the owner's extra memory per entry, which is charged to the ledger too.
    explicit Interner(Ledger& ledger, size_t side_bytes = 0) : ledger_(ledger), side_bytes_(side_bytes), slots_(32) {}

    Id size() const { return Id(entries_.size()); }
    Words operator[](Id id) const { return {entries_[id] + 1, entries_[id][0]}; }

    Id intern(Words words) {
        ledger_.spend(8 + words.size() / 2);
        uint64_t wide = words.size();
        for (Id word : words) wide = mix(wide + word);
        const Id hash = Id(wide);
        size_t at = hash & (slots_.size() - 1);
        for (; slots_[at].id != NONE; at = (at + 1) & (slots_.size() - 1))
            if (slots_[at].hash == hash && std::ranges::equal((*this)[slots_[at].id], words)) return slots_[at].id;
        slots_[at] = {hash, size()};
        entries_.push_back(store(words));
        if (entries_.size() * 2 > slots_.size()) grow();
        return size() - 1;
    }

  private:
    struct Slot {
        Id hash = 0, id = NONE;
    };

    const Id* store(Words words) {
        const size_t needed = words.size() + 1;
        if (needed > free_.size()) {
            const size_t capacity = std::max(needed, size_t{256} << std::min<size_t>(chunks_.size(), 8));
            chunks_.emplace_back(new Id[capacity]);
            free_ = {chunks_.back().get(), capacity};
            ledger_.hold(capacity * sizeof(Id));
        }
        ledger_.hold(sizeof(Id*) + 3 * sizeof(Slot) + side_bytes_);
        Id* entry = free_.data();
        entry[0] = Id(words.size());
        std::ranges::copy(words, entry + 1);
        free_ = free_.subspan(needed);
        return entry;
    }

    void grow() {
        std::vector<Slot> larger(slots_.size() * 2);
        for (Slot slot : slots_) {
            if (slot.id == NONE) continue;
            size_t at = slot.hash & (larger.size() - 1);
            while (larger[at].id != NONE) at = (at + 1) & (larger.size() - 1);
            larger[at] = slot;
        }
        slots_.swap(larger);
    }

    Ledger& ledger_;
    size_t side_bytes_;
    std::vector<Slot> slots_;
    std::vector<const Id*> entries_;
    std::vector<std::unique_ptr<Id[]>> chunks_;
    std::span<Id> free_;
};

// An open-addressing hash map that memoises a function of two ids. The first id is never NONE.
template <class Value = Id>
class Memo {
  public:
    Memo() = default;  // for temporary use; not charged to a ledger
    explicit Memo(Ledger& ledger) : ledger_(&ledger) {}

    const Value* find(Id a, Id b) const {
        if (slots_.empty()) return nullptr;
        const Slot& slot = slots_[place(a, b)];
        return slot.a == NONE ? nullptr : &slot.value;
    }

    Value put(Id a, Id b, Value value) {
        if (count_ * 2 >= slots_.size()) grow();
        Slot& slot = slots_[place(a, b)];
        count_ += slot.a == NONE;
        slot = {a, b, value};
        return value;
    }

    template <class Compute>
    Value get(Id a, Id b, Compute compute) {
        const Value* known = find(a, b);
        return known ? *known : put(a, b, compute());
    }

  private:
    struct Slot {
        Id a = NONE, b = 0;
        Value value{};
    };

    size_t place(Id a, Id b) const {
        const size_t last = slots_.size() - 1;
        size_t at = mix(mix(uint64_t(a) << 32 | b)) & last;
        while (slots_[at].a != NONE && (slots_[at].a != a || slots_[at].b != b)) at = (at + 1) & last;
        return at;
    }

    void grow() {
        std::vector<Slot> old(std::max<size_t>(32, slots_.size() * 2));
        old.swap(slots_);
        if (ledger_) ledger_->hold((slots_.size() - old.size()) * sizeof(Slot));
        for (const Slot& slot : old)
            if (slot.a != NONE) slots_[place(slot.a, slot.b)] = slot;
    }

    Ledger* ledger_ = nullptr;
    std::vector<Slot> slots_;
    size_t count_ = 0;
};

// A set of characters or bytes, exact for ASCII. The flag `beyond` stands for all non-ASCII values.
struct Chars {
    uint64_t ascii[2] = {0, 0};
    bool beyond = false;

    static Chars all() { return {{~0ull, ~0ull}, true}; }
    static constexpr Chars of(std::string_view bytes) {
        Chars chars;
        for (uint8_t byte : bytes) chars.add(byte);
        return chars;
    }

    bool has(Id c) const { return c < 128 ? ascii[c >> 6] >> (c & 63) & 1 : beyond; }
    bool any() const { return (ascii[0] | ascii[1]) || beyond; }
    int count() const { return beyond ? 256 : std::popcount(ascii[0]) + std::popcount(ascii[1]); }  // at most
    template <class Visit>
    void each_ascii(Visit visit) const {
        for (Id half = 0; half < 2; ++half)
            for (uint64_t bits = ascii[half]; bits; bits &= bits - 1)
                visit(uint8_t(64 * half + std::countr_zero(bits)));
    }
    bool within(const Chars& other) const {
        return !((ascii[0] & ~other.ascii[0]) | (ascii[1] & ~other.ascii[1])) && beyond <= other.beyond;
    }
    constexpr void add(Id c) {
        if (c < 128) ascii[c >> 6] |= 1ull << (c & 63);
        else beyond = true;
    }
    Chars operator~() const { return {{~ascii[0], ~ascii[1]}, !beyond}; }
    Chars operator|(const Chars& o) const {
        return {{ascii[0] | o.ascii[0], ascii[1] | o.ascii[1]}, beyond || o.beyond};
    }
    Chars operator&(const Chars& o) const {
        return {{ascii[0] & o.ascii[0], ascii[1] & o.ascii[1]}, beyond && o.beyond};
    }
};

}  // namespace mw
