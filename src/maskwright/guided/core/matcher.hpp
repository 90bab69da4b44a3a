// The matcher for one sequence. It keeps the parser state after each token, so rollback is a truncation.
#pragma once

#include "store.hpp"

namespace mw {

class Matcher {
  public:
    // A mask of the store, and a token that is allowed besides. Valid until the next call on the store.
    struct Mask {
        Id shared, extra = NONE;
    };

    // `stops` take the place of the vocabulary's stop tokens.
    Matcher(const Guide& guide, std::optional<std::vector<Id>> stops)
        : store(*guide.store), guide_(guide), stops_(stops.value_or(store.vocabulary.stop_ids)), history_(1) {
        sort_unique(stops_);
        if (stops_.empty() || stops_.back() >= store.vocabulary.tokens.size())
            throw std::invalid_argument("a matcher needs stop ids, all within the vocabulary");
        has_own_stops_ = stops_ != store.vocabulary.stop_ids;
    }

    Store& store;

    bool is_complete() { return machine().parser.accepts(state()); }
    bool is_overworked() const { return history_.size() >= overworked_from_; }

    // With a `budget`, the tokens after which `can_finish_in(budget - 1)` holds, unless no completion fits at all.
    //
    // If that exceeds the work limit, this mask and all later ones allow only the next token of a completion.
    Mask mask(std::optional<int64_t> budget = {}) {
        try {
            if (!is_overworked()) return exact_mask(budget);
        } catch (const NamedRefusal&) {
            overworked_from_ = history_.size();
        }
        machine();
        if (!history_.back().plan) finishing_tokens();
        return is_complete() ? only_stops() : Mask{TokenSets::EMPTY, history_.back().planned()};
    }

    uint64_t id_of(Mask mask) const {
        if (mask.extra == NONE && !has_own_stops_) return era_ << 32 | mask.shared;
        std::vector<Id> key{mask.shared, mask.extra};
        key.insert(key.end(), stops_.begin(), stops_.end());
        return era_ << 32 | 1u << 31 | store.shared->edited_masks.intern(key);
    }

    void write(Mask mask, Id* out) const {
        store.shared->summaries.sets.write(mask.shared, out);
        if (mask.extra != NONE) set_bit(out, mask.extra);
        if (has_own_stops_) replace_stops(out);
    }

    bool advance(int64_t token) {
        if (token < 0 || size_t(token) >= store.vocabulary.tokens.size()) return false;
        machine();
        if (is_stop(Id(token)) && !machine_->parser.accepts(state()) && !allows_as_text(Id(token))) return false;
        const Id next = follow(state(), Id(token));
        if (next == NONE) return false;
        Step step{next, Id(token)};
        if (const Step& last = history_.back(); last.planned() == token)
            step.plan = last.plan, step.plan_left = last.plan_left - 1;
        history_.push_back(std::move(step));
        if (history_.size() > PLANS_KEPT) history_[history_.size() - 1 - PLANS_KEPT].adopt({});
        return true;
    }

    void rollback(size_t tokens) {
        if (tokens >= history_.size()) throw std::invalid_argument("cannot roll back more tokens than were consumed");
        history_.resize(history_.size() - tokens);
        if (!is_overworked()) overworked_from_ = NEVER;
    }

    std::string forced_bytes() { return machine().parser.forced(state(), MAX_FORCED_BYTES); }

    bool can_finish_in(int64_t budget) {
        Machine& current = machine();
        Step& step = history_.back();
        if (budget < 0) return false;
        if (step.plan && step.plan_left <= budget) return true;
        if (current.closer().bound(step.state) <= Weight(budget)) return true;
        step.consider(current.closer().finish(step.state, Weight(budget)));
        if (history_.size() == 1 && !(step.plan && step.plan_left <= budget)) step.consider(squeeze(current, budget));
        return step.plan && step.plan_left <= budget;
    }

    std::vector<Id> finishing_tokens() {
        Closer& closer = machine().closer();
        Step& step = history_.back();
        step.consider(closer.finish(step.state, IMPOSSIBLE));
        if (!step.plan) throw Refusal("the vocabulary cannot spell a way to finish the text");
        return {step.plan->end() - step.plan_left, step.plan->end()};
    }

  private:
    static constexpr size_t MAX_FORCED_BYTES = 4096, PLANS_KEPT = 64, NEVER = ~size_t{0};
    static constexpr int64_t SQUEEZE_WORK = 3'000'000, MAX_BUDGET = 1 << 29;

    // A plan is a known completion. The next step inherits it, because a recomputed one could be a token longer.
    struct Step {
        Id state = NONE, token = NONE;
        std::shared_ptr<const std::vector<Id>> plan = {};  // its last `plan_left` tokens finish the text
        int64_t plan_left = 0;

        Id planned() const { return plan_left ? (*plan)[plan->size() - plan_left] : NONE; }

        void adopt(std::shared_ptr<const std::vector<Id>> better) {
            plan = std::move(better), plan_left = plan ? plan->size() : 0;
        }

        void consider(const std::optional<std::vector<Id>>& tokens) {
            if (tokens && (!plan || int64_t(tokens->size()) < plan_left))
                adopt(std::make_shared<const std::vector<Id>>(*tokens));
        }
    };

    Id state() const { return history_.back().state; }
    bool is_stop(Id token) const { return std::ranges::binary_search(stops_, token); }

    Mask exact_mask(std::optional<int64_t> budget) {
        const bool narrows = budget && can_finish_in(*budget);
        Machine& current = machine();
        store.limit_to_mask(narrows && current.closer().bound(state()) > Weight(*budget));
        if (!narrows) return {current.masker.mask(state())};
        if (!*budget) return only_stops();
        const Step& step = history_.back();
        return {current.fitter().mask(state(), std::min(*budget - 1, MAX_BUDGET)),
                step.plan_left <= *budget ? step.planned() : NONE};
    }

    Mask only_stops() {
        TokenSets& sets = store.shared->summaries.sets;
        std::vector<Part> parts{sets.stops};
        return {sets.mask(parts)};
    }

    // A stop token that is also text would end the output early, so it is text only where no other token is allowed.
    void replace_stops(Id* row) const {
        const bool is_complete = machine_->parser.accepts(state());
        std::vector<Id> as_text;
        for (Id stop : store.vocabulary.stop_ids) clear_bit(row, stop);
        for (Id stop : stops_)
            if (clear_bit(row, stop)) as_text.push_back(stop);
        if (is_complete || (!as_text.empty() && std::all_of(row, row + store.trie.mask_words, std::logical_not{})))
            for (Id stop : is_complete ? stops_ : as_text) set_bit(row, stop);
    }

    // Whether a stop token is allowed as text: by the plain mask, or as the one token that fits a budget.
    bool allows_as_text(Id stop) {
        if (store.vocabulary.tokens[stop].empty()) return false;
        std::vector<Id> row(store.trie.mask_words);
        write(mask(), row.data());
        return clear_bit(row.data(), stop) || history_.back().planned() == stop;
    }

    // Call at the start of each operation. If the store has cleared its tables, replays the tokens to rebuild states.
    Machine& machine() {
        store.begin();
        if (era_ == store.era) return *machine_;
        const size_t before = store.ledger.bytes();
        machine_ = &guide_.machine();
        history_[0].state = machine_->start;
        for (size_t i = 1; i < history_.size(); ++i) {
            store.renew_work();
            history_[i].state = follow(history_[i - 1].state, history_[i].token);
        }
        if (era_) store.excuse(store.ledger.bytes() - before);
        store.renew_work();
        era_ = store.era;
        return *machine_;
    }

    Id follow(Id from, Id token) {
        Parser& parser = machine_->parser;
        if (is_stop(token) && parser.accepts(from)) return parser.stopped();
        const std::string_view bytes = store.vocabulary.tokens[token];
        return bytes.empty() ? NONE : parser.advance(from, bytes);
    }

    std::optional<std::vector<Id>> squeeze(Machine& current, size_t budget) {
        store.ledger.allow(SQUEEZE_WORK);
        auto candidates = [&](Id from) { return store.shared->summaries.sets.few_tokens(current.masker.mask(from)); };
        try {
            return current.closer().squeeze(state(), budget, candidates);
        } catch (const Refusal&) {  // the search is best-effort, so the work limit just ends it
            return {};
        }
    }

    const Guide& guide_;
    std::vector<Id> stops_;
    bool has_own_stops_;
    Machine* machine_ = nullptr;
    uint64_t era_ = 0;
    std::vector<Step> history_;
    size_t overworked_from_ = NEVER;  // a length of `history_`
};

}  // namespace mw
