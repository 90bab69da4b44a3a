// Explores a regex as a lazy DFA of derivatives: its transitions, and the distance to an accepting state.
#pragma once

#include <queue>
#include <tuple>

#include "regex.hpp"

namespace mw {

class Explorer {
  public:
    // There are more texts of this length than a set of words can hold.
    static constexpr Id MAX_FRESH_WORD = 2;

    struct Edge {
        Id first, last, target;
    };

    Explorer(Ledger& ledger, Regexes& regexes)
        : ledger_(ledger), regexes_(regexes), edge_lists_(ledger), edges_(ledger), exact_(ledger), rough_(ledger),
          farthest_(ledger), explored_(ledger) {}

    // The transitions of `r`, in ascending character ranges, without those to NOTHING.
    std::span<const Edge> edges(Id r) {
        return as_records<Edge>(edge_lists_[edges_.get(r, 0, [&] { return edge_lists_.intern(as_words(split(r))); })]);
    }

    // The widest range around `c` whose characters all have one derivative.
    Range alike(Id r, Id c) {
        const auto all = edges(r);
        const auto edge = std::ranges::lower_bound(all, c, {}, &Edge::last);
        if (edge != all.end() && edge->first <= c) return {edge->first, edge->last};
        return {edge == all.begin() ? 0 : edge[-1].last + 1, edge == all.end() ? LAST_CHAR : edge->first - 1};
    }

    // The length of the shortest match that has at least `min` characters, or NONE.
    Id distance(Id r, Id min) { return search(r, min, true); }

    bool can_end(Id r, Id min, Id max) {
        if (max != UNBOUNDED) return distance(r, min) <= max;
        return regexes_.facts(r).endless || search(r, min, false) != NONE;
    }

    // An upper bound on `distance` after any input, or UNBOUNDED if none is easy to find.
    Id farthest(Id r, Id min) {
        if (regexes_.is_cofinite(r)) return std::max(min, MAX_FRESH_WORD);
        const Id bound =
            !min || regexes_.has_every_length(r) ? std::max(farthest(r), min) : regexes_.facts(r).max_length;
        if (bound <= SHORT_TEXT || (!min && !regexes_.facts(r).hard)) return bound;
        return std::min(bound, explored_.get(r, min, [&] { return explore_all(r, min); }));
    }

  private:
    static constexpr Id SHORT_TEXT = 40;         // characters
    static constexpr size_t MAX_EXPLORED = 256;  // states

    // The largest distance of any state that follows, if there are few.
    Id explore_all(Id start, Id start_min) {
        std::vector<std::pair<Id, Id>> states{{start, start_min}};
        Memo<bool> seen;
        Id most = 0;
        for (size_t i = 0; i < states.size(); ++i) {
            if (states.size() > MAX_EXPLORED) return UNBOUNDED;
            const Id r = states[i].first, min = states[i].second - (states[i].second > 0);
            ledger_.spend(4 * edges(r).size());
            for (Edge edge : edges(r))
                seen.get(edge.target, min, [&] { return states.emplace_back(edge.target, min), true; });
        }
        for (auto [r, min] : states)
            if (const Id length = distance(r, min); length != NONE) most = std::max(most, length);
        return most;
    }

    Id farthest(Id r) {
        const Regexes::Facts facts = regexes_.facts(r);
        const Words p = regexes_.parts(r);
        auto is_cofinite = [&](Id term) { return regexes_.is_cofinite(term); };
        if (is_cofinite(r) || (regexes_.kind(r) == Regexes::AND && std::ranges::all_of(p, is_cofinite)))
            return MAX_FRESH_WORD;
        if (facts.hard || facts.max_length <= 1) return facts.max_length;
        if (regexes_.kind(r) == Regexes::SPAN) return std::min(regexes_.text_of(r).farthest(), facts.max_length);
        const Ledger::Level level(ledger_);
        return farthest_.get(r, 0, [&] {
            uint64_t most = 1;
            if (regexes_.kind(r) == Regexes::CAT)
                most = std::max<uint64_t>(uint64_t(farthest(p[0])) + regexes_.facts(p[1]).min_length, farthest(p[1]));
            if (regexes_.kind(r) == Regexes::REPEAT)
                most = farthest(p[0]) + uint64_t(p[1] - (p[1] > 0)) * regexes_.facts(p[0]).min_length;
            if (regexes_.kind(r) == Regexes::ALT)
                for (Id option : p) most = std::max<uint64_t>(most, farthest(option));
            ledger_.spend(2 * p.size());
            return Id(std::min<uint64_t>(most, UNBOUNDED));
        });
    }

    // Partitions the alphabet into classes by the first sets of `r`, and derives once per class.
    std::vector<Edge> split(Id r) {
        std::vector<Id> sets, cuts{0, SURROGATES.first, SURROGATES.last + 1, LAST_CHAR + 1};
        regexes_.first_sets(r, sets);
        for (Id set : sets)
            for (Range range : regexes_.ranges(set)) cuts.insert(cuts.end(), {range.first, range.last + 1});
        sort_unique(cuts);

        struct Class {
            Id split_by = NONE, split_into = 0, target = NONE;
        };
        std::vector<Class> classes(1);
        std::vector<Id> class_of(cuts.size(), 0);
        for (Id set : sets)
            for (Range range : regexes_.ranges(set))
                for (size_t i = std::ranges::lower_bound(cuts, range.first) - cuts.begin(); cuts[i] <= range.last;
                     ++i) {
                    ledger_.spend(2);
                    if (classes[class_of[i]].split_by != set) {
                        classes[class_of[i]] = {set, Id(classes.size())};
                        classes.emplace_back();
                    }
                    class_of[i] = classes[class_of[i]].split_into;
                }

        std::vector<Edge> found;
        for (size_t i = 0; i + 1 < cuts.size(); ++i) {
            if (cuts[i] >= SURROGATES.first && cuts[i] <= SURROGATES.last) continue;
            Id& target = classes[class_of[i]].target;
            if (target == NONE) target = regexes_.derive(r, cuts[i]);
            if (target == Regexes::NOTHING) continue;
            if (!found.empty() && found.back().target == target && found.back().last + 1 == cuts[i])
                found.back().last = cuts[i + 1] - 1;
            else found.push_back({cuts[i], cuts[i + 1] - 1, target});
        }
        return found;
    }

    // Sets `length` and returns true if the regex's facts or the memo give it without a search.
    bool known(Id r, Id min, bool exact, Id& length) const {
        const Regexes::Facts& facts = regexes_.facts(r);
        if (r == Regexes::NOTHING || facts.max_length < min) length = NONE;
        else if (facts.nullable && !min) length = 0;
        else if (!facts.hard && (facts.min_length >= min || regexes_.has_every_length(r)))
            length = std::max(facts.min_length, min);
        else if (!exact && (facts.endless || regexes_.kind(r) == Regexes::SPAN)) length = 0;  // max_length is attained
        else if (const Id* found = (exact ? exact_ : rough_).find(r, min)) length = *found;
        else return false;
        return true;
    }

    // Finds the distance to a match by A* if `exact`. Otherwise the search is greedy and much faster, and only tells
    // whether the result is NONE.
    Id search(Id start, Id start_min, bool exact) {
        if (Id length; known(start, start_min, exact, length)) return length;
        struct Visit {
            Id r, min, depth, parent;
        };
        std::vector<Visit> visits;
        Memo<> depths;
        std::priority_queue<std::tuple<int64_t, Id, Id>> open;  // the lowest estimate first, then the deepest
        auto reach = [&](Visit visit) {
            ledger_.spend(4);
            const Id* seen = depths.find(visit.r, visit.min);
            if (seen && (!exact || *seen <= visit.depth)) return;
            Id rest = std::max({regexes_.facts(visit.r).min_length, visit.min, Id{1}});
            if (known(visit.r, visit.min, exact, rest)) {
                if (rest == NONE) return;
                if (!exact) rest = 0;
            }
            ledger_.spend(24);
            depths.put(visit.r, visit.min, visit.depth);
            open.emplace(-int64_t(rest) - (exact ? visit.depth : 0), visit.depth, Id(visits.size()));
            visits.push_back(visit);
        };

        Memo<>& results = exact ? exact_ : rough_;
        for (reach({start, start_min, 0, NONE}); !open.empty();) {
            const Id index = std::get<2>(open.top());
            const Visit visit = visits[index];
            open.pop();
            if (Id rest; known(visit.r, visit.min, exact, rest)) {
                const Id total = Id(std::min<uint64_t>(uint64_t(visit.depth) + rest, NONE - 1));
                for (Id i = visit.parent; i != NONE; i = visits[i].parent)
                    results.put(visits[i].r, visits[i].min, total - visits[i].depth);
                return total;
            }
            for (Edge edge : edges(visit.r)) reach({edge.target, visit.min - (visit.min > 0), visit.depth + 1, index});
        }
        for (Visit visit : visits) results.put(visit.r, visit.min, NONE);
        return NONE;
    }

    Ledger& ledger_;
    Regexes& regexes_;
    Interner edge_lists_;
    Memo<> edges_, exact_, rough_, farthest_, explored_;
};

}  // namespace mw
