// The Python bindings. `_core.pyi` has their types.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "probe.hpp"

using namespace mw;
using namespace nb::literals;

namespace {

// A matcher with one numpy array, which is rewritten only when the mask changes.
class ArrayMatcher : public Matcher {
  public:
    using Matcher::Matcher;

    nb::object array(std::optional<int64_t> budget) {
        if (!bits_) allocate();
        const Mask now = mask(budget);
        if (const uint64_t id = id_of(now); std::exchange(written_, id) != id) write(now, bits_);
        return array_;
    }

  private:
    void allocate() {
        const size_t words = store.trie.mask_words;
        Id* bits = new Id[words];
        const nb::capsule owner(bits, [](void* owned) noexcept { delete[] static_cast<Id*>(owned); });
        array_ =
            nb::ndarray<nb::numpy, const int32_t, nb::ndim<1>>(reinterpret_cast<int32_t*>(bits), {words}, owner).cast();
        bits_ = bits;
    }

    Id* bits_ = nullptr;
    uint64_t written_ = 0;
    nb::object array_;
};

// Binds a method of the matcher, to run under the store's lock.
template <class Result, class Self, class... Arguments>
auto locked(Result (Self::*method)(Arguments...)) {
    return [method](ArrayMatcher& self, Arguments... arguments) {
        const Store::Lock lock(self.store);
        return (self.*method)(arguments...);
    };
}

using Bitmask = nb::ndarray<int32_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using Budgets = std::vector<std::optional<int64_t>>;

void fill_bitmask(const std::vector<nb::object>& owners, Bitmask bitmask, std::optional<std::vector<size_t>> rows,
                  std::optional<Budgets> budgets) {
    if ((rows && rows->size() != owners.size()) || (budgets && budgets->size() != owners.size()))
        throw nb::value_error("rows and budgets need an entry for each matcher");
    std::vector<Matcher*> matchers;
    for (size_t i = 0; i < owners.size(); ++i) {
        if (!nb::isinstance<ArrayMatcher>(owners[i]))
            throw nb::type_error("only the native backend's matchers can fill a bitmask");
        matchers.push_back(nb::cast<ArrayMatcher*>(owners[i]));
        if ((rows ? (*rows)[i] : i) >= bitmask.shape(0)) throw nb::index_error("a row is outside the bitmask");
        if (matchers[i]->store.trie.mask_words > bitmask.shape(1))
            throw nb::value_error("the bitmask is narrower than the vocabulary");
    }

    const nb::gil_scoped_release released;
    for (size_t i = 0; i < matchers.size(); ++i) {
        Matcher& matcher = *matchers[i];
        Id* row = reinterpret_cast<Id*>(bitmask.data()) + (rows ? (*rows)[i] : i) * bitmask.shape(1);
        std::fill(row + matcher.store.trie.mask_words, row + bitmask.shape(1), 0);
        const Store::Lock lock(matcher.store, released);
        matcher.write(matcher.mask(budgets ? (*budgets)[i] : std::nullopt), row);
    }
}

// A regex with its own tables, for the compiler's emptiness and match queries.
class Language {
  public:
    Language(nb::handle expression, int64_t max_work) : lexer_(allowed(ledger_, max_work)) {
        Recurring recurring(ledger_);
        Grammar grammar(ledger_);
        regex_ = Loader(ledger_, lexer_, recurring, grammar, {}).language(expression);
    }

    bool is_empty() { return lexer_.state({regex_}) == Lexer::DEAD; }

    bool matches(const nb::str& text) {
        Id r = regex_;
        for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text.ptr()); ++i)
            r = lexer_.regexes.derive(r, PyUnicode_READ_CHAR(text.ptr(), i));
        return lexer_.regexes.nullable(r);
    }

  private:
    static Ledger& allowed(Ledger& ledger, int64_t work) { return ledger.allow(work), ledger; }

    Ledger ledger_;
    Lexer lexer_;
    Id regex_;
};

Vocabulary read_vocabulary(const nb::list& tokens, const std::vector<Id>& stop_ids) {
    Vocabulary vocabulary{{}, stop_ids};
    for (nb::handle token : tokens) {
        const nb::bytes bytes = token.is_none() ? nb::bytes("") : nb::cast<nb::bytes>(token);
        vocabulary.tokens.emplace_back(bytes.c_str(), bytes.size() > Trie::MAX_TOKEN_BYTES ? 0 : bytes.size());
    }
    for (Id stop : stop_ids) vocabulary.tokens.at(stop).clear();
    sort_unique(vocabulary.stop_ids);
    return vocabulary;
}

nb::object error_class(const char* name) { return nb::module_::import_("maskwright.guided.errors").attr(name); }

}  // namespace

NB_MODULE(_core, module) {
    nb::set_leak_warnings(false);  // guides in a cache may well outlive the interpreter
    nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
        try {
            std::rethrow_exception(thrown);
        } catch (const NamedRefusal& refusal) {
            PyErr_SetNone(error_class(refusal.what()).ptr());
        } catch (const Refusal& refusal) {
            PyErr_SetString(error_class("ConstraintError").ptr(), refusal.what());
        }
    });

    nb::class_<Language>(module, "Language")
        .def(nb::init<nb::handle, int64_t>())
        .def("is_empty", &Language::is_empty)
        .def("matches", &Language::matches);

    nb::class_<Store>(module, "Store")
        .def("__init__",
             [](Store* self, const nb::list& tokens, const std::vector<Id>& stop_ids, size_t max_bytes,
                int64_t max_work) { new (self) Store(read_vocabulary(tokens, stop_ids), max_bytes, max_work); })
        .def("probe",
             [](std::shared_ptr<Store> store, nb::object rules, int64_t tokens, bool is_closing, int64_t max_work,
                int64_t text_work, int64_t mask_work) {
                 return Probe{tokens, is_closing, max_work, text_work, mask_work}.run(store, rules);
             })
        .def("clear", [](Store& store) { Store::Lock{store}, store.clear(); })
        .def_prop_ro("nbytes", [](Store& store) { return Store::Lock{store}, store.ledger.bytes(); });

    nb::class_<Guide>(module, "Guide")
        .def(nb::init<std::shared_ptr<Store>, nb::object, int64_t>())
        .def(
            "matcher",
            [](const Guide& guide, std::optional<std::vector<Id>> stops) {
                return ArrayMatcher(guide, std::move(stops));
            },
            "stop_ids"_a = nb::none(), nb::keep_alive<0, 1>())
        .def("warm_up", &Guide::warm_up)
        .def_prop_ro("nbytes", [](const Guide& guide) { return Store::Lock{*guide.store}, guide.bytes(); });

    nb::class_<ArrayMatcher>(module, "Matcher")
        .def("mask", [](ArrayMatcher& self) { return Store::Lock{self.store}, self.array({}); })
        .def("mask_within", locked(&ArrayMatcher::array), "tokens"_a)
        .def("mask_id", [](ArrayMatcher& self) { return Store::Lock{self.store}, self.id_of(self.mask()); })
        .def("advance", locked(&Matcher::advance), "token"_a)
        .def_prop_ro("is_complete", locked(&Matcher::is_complete))
        .def_prop_ro("is_overworked", [](ArrayMatcher& self) { return Store::Lock{self.store}, self.is_overworked(); })
        .def("rollback", locked(&Matcher::rollback), "tokens"_a)
        .def("forced_bytes",
             [](ArrayMatcher& self) {
                 const std::string bytes = locked(&Matcher::forced_bytes)(self);
                 return nb::bytes(bytes.data(), bytes.size());
             })
        .def("can_finish_in", locked(&Matcher::can_finish_in), "tokens"_a)
        .def("finishing_tokens", locked(&Matcher::finishing_tokens));

    module.def("fill_bitmask", &fill_bitmask, "matchers"_a, "bitmask"_a.noconvert(), "rows"_a.none(),
               "budgets"_a.none());
}
