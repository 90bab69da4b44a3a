// The Python bindings. `_core.pyi` has their types.
#include <nanobind/ndarray.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "matcher.hpp"

using namespace mw;
using namespace nb::literals;

namespace {

// A matcher with one numpy array, which is rewritten only when the mask changes.
class ArrayMatcher : public Matcher {
  public:
    explicit ArrayMatcher(const Guide& guide) : Matcher(guide), words_(guide.store->trie.mask_words) {}

    nb::object array(std::optional<int64_t> budget) {
        if (!bits_) allocate();
        const Mask now = mask(budget);
        const uint64_t id = now.extra == NONE ? id_of(now) : 0;
        if (std::exchange(written_, id) != id || !id) write(now, bits_);
        return array_;
    }

  private:
    void allocate() {
        Id* bits = new Id[words_];
        const nb::capsule owner(bits, [](void* owned) noexcept { delete[] static_cast<Id*>(owned); });
        array_ = nb::ndarray<nb::numpy, const int32_t, nb::ndim<1>>(reinterpret_cast<int32_t*>(bits), {words_}, owner)
                     .cast();
        bits_ = bits;
    }

    size_t words_;
    Id* bits_ = nullptr;
    uint64_t written_ = 0;
    nb::object array_;
};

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
        .def("clear", &Store::clear)
        .def_prop_ro("nbytes", [](const Store& store) { return store.ledger.bytes(); });

    nb::class_<Guide>(module, "Guide")
        .def(nb::init<std::shared_ptr<Store>, nb::object, int64_t>())
        .def(
            "matcher", [](const Guide& guide) { return ArrayMatcher(guide); }, nb::keep_alive<0, 1>())
        .def_prop_ro("nbytes", &Guide::bytes);

    nb::class_<ArrayMatcher>(module, "Matcher")
        .def("mask", [](ArrayMatcher& self) { return self.array({}); })
        .def(
            "mask_within", [](ArrayMatcher& self, int64_t tokens) { return self.array(tokens); }, "tokens"_a)
        .def("mask_id", [](ArrayMatcher& self) { return self.id_of(self.mask()); })
        .def(
            "advance", [](ArrayMatcher& self, int64_t token) { return self.advance(token); }, "token"_a)
        .def_prop_ro("is_complete", [](ArrayMatcher& self) { return self.is_complete(); })
        .def(
            "rollback", [](ArrayMatcher& self, size_t tokens) { self.rollback(tokens); }, "tokens"_a)
        .def("forced_bytes",
             [](ArrayMatcher& self) {
                 const std::string bytes = self.forced_bytes();
                 return nb::bytes(bytes.data(), bytes.size());
             })
        .def(
            "can_finish_in", [](ArrayMatcher& self, int64_t tokens) { return self.can_finish_in(tokens); }, "tokens"_a)
        .def("finishing_tokens", [](ArrayMatcher& self) { return self.finishing_tokens(); });
}
