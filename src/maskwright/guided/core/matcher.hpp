// The matcher for one sequence. It keeps the parser state after each token, so rollback is a truncation.
#pragma once

#include "store.hpp"

namespace mw {

class Matcher {
  public:
    explicit Matcher(const Guide& guide) : guide_(guide), store_(*guide.store), history_(1) {}

    bool is_complete() { return machine().parser.accepts(state()); }

    // A mask of the store, and a token that is allowed besides. Valid until the next call.
    struct Mask {
        Id shared, extra = NONE;
    };

    // With a `budget`, the tokens after which `can_finish_in(budget - 1)` holds, unless no completion fits at all.
    Mask mask(std::optional<int64_t> budget = {}) {
        if (!budget || !can_finish_in(*budget)) {
            Machine& current = machine();
            return {current.masker.mask(state())};
        }
        if (!*budget) return only_stops();
        const Step& step = history_.back();
        store_.renew_work();
        return {machine_->fitter().mask(state(), std::min(*budget - 1, MAX_BUDGET)),
                step.plan_left <= *budget ? step.planned() : NONE};
    }

    uint64_t id_of(Mask mask) const { return era_ << 32 | mask.shared; }

    void write(Mask mask, Id* out) const {
        store_.shared->summaries.sets.write(mask.shared, out);
        if (mask.extra != NONE) set_bit(out, mask.extra);
    }

    bool advance(int64_t token) {
        if (token < 0 || size_t(token) >= store_.vocabulary.tokens.size()) return false;
        machine();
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
    }

    std::string forced_bytes() { return machine().parser.forced(state(), MAX_FORCED_BYTES); }

    bool can_finish_in(int64_t budget) {
        Machine& current = machine();
        Step& step = history_.back();
        if (budget < 0) return false;
        if (step.plan && step.plan_left <= budget) return true;
        if (current.closer().bound(step.state) <= Weight(budget)) return true;
        step.consider(current.closer().finish(step.state, Weight(budget) * store_.trie.longest));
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
    static constexpr size_t MAX_FORCED_BYTES = 4096, PLANS_KEPT = 64;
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

    Mask only_stops() {
        TokenSets& sets = store_.shared->summaries.sets;
        std::vector<Part> parts{sets.stops};
        return {sets.mask(parts)};
    }

    // Call at the start of each operation. If the store has cleared its tables, replays the tokens to rebuild states.
    Machine& machine() {
        store_.begin();
        if (era_ == store_.era) return *machine_;
        const size_t before = store_.ledger.bytes();
        machine_ = &guide_.machine();
        history_[0].state = machine_->start;
        for (size_t i = 1; i < history_.size(); ++i) {
            store_.renew_work();
            history_[i].state = follow(history_[i - 1].state, history_[i].token);
        }
        if (era_) store_.excuse(store_.ledger.bytes() - before);
        store_.renew_work();
        era_ = store_.era;
        return *machine_;
    }

    Id follow(Id from, Id token) {
        Parser& parser = machine_->parser;
        const Vocabulary& vocabulary = store_.vocabulary;
        if (const std::string_view bytes = vocabulary.tokens[token]; !bytes.empty()) return parser.advance(from, bytes);
        const bool stops = std::ranges::find(vocabulary.stop_ids, token) != vocabulary.stop_ids.end();
        return stops && parser.accepts(from) ? parser.stopped() : NONE;
    }

    std::optional<std::vector<Id>> squeeze(Machine& current, size_t budget) {
        store_.ledger.allow(SQUEEZE_WORK);
        auto candidates = [&](Id from) { return store_.shared->summaries.sets.few_tokens(current.masker.mask(from)); };
        try {
            return current.closer().squeeze(state(), budget, candidates);
        } catch (const Refusal&) {  // the search is best-effort, so the work limit just ends it
            return {};
        }
    }

    const Guide& guide_;
    Store& store_;
    Machine* machine_ = nullptr;
    uint64_t era_ = 0;
    std::vector<Step> history_;
};

}  // namespace mw
