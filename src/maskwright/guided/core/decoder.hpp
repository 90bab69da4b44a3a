// An incremental decoder from bytes to code points: UTF-8, and the quotes and escapes of a JSON string.
#pragma once

#include <array>

#include "regex.hpp"

namespace mw {

enum class Encoding : uint8_t {
    TEXT,     // plain UTF-8; the lexeme may end wherever its regex matches
    JSON,     // the inside of a JSON string and the closing quote
    SPARING,  // the same, but printable ASCII is escaped only where it must be
    SIMPLE,   // the same without escapes
};

inline bool has_escapes(Encoding encoding) { return encoding == Encoding::JSON || encoding == Encoding::SPARING; }

// Bytes that most regexes treat alike. Class 0 stands for any byte that is in none of the others.
constexpr Range BYTE_CLASSES[] = {{0, 0},       {'0', '9'},   {'A', 'Z'},   {'a', 'z'},
                                  {0x80, 0xBF}, {0xC4, 0xDF}, {0xE4, 0xEC}, {0xF1, 0xF3}};

inline uint8_t class_of(uint8_t byte) {
    static constexpr auto classes = [] {
        std::array<uint8_t, 256> table{};
        for (uint8_t index = 1; index < std::size(BYTE_CLASSES); ++index)
            for (Id each = BYTE_CLASSES[index].first; each <= BYTE_CLASSES[index].last; ++each) table[each] = index;
        return table;
    }();
    return classes[byte];
}

inline const Chars& bytes_of(uint8_t byte_class) {
    static constexpr auto sets = [] {
        std::array<Chars, std::size(BYTE_CLASSES)> table{};
        for (size_t index = 0; index < table.size(); ++index)
            for (Id byte = BYTE_CLASSES[index].first; byte <= BYTE_CLASSES[index].last; ++byte) table[index].add(byte);
        return table;
    }();
    return sets[byte_class];
}

// The decoder's state within a lexeme. In mid-character, `value` is the lowest code point still possible.
struct Decoder {
    enum Phase : uint8_t { OPENING, BETWEEN, CLOSED, UTF8, ESCAPE, HEX, PAIR, BROKEN };

    Id value = 0;
    Phase phase = BETWEEN;
    uint8_t left = 0;  // bytes that the character still needs

    bool operator==(const Decoder&) const = default;
    bool inside_char() const { return phase >= UTF8; }

    // Consumes a byte. Returns the character that it completes, or NONE.
    Id feed(Encoding encoding, uint8_t byte) {
        switch (phase) {
            case OPENING: return become({0, byte == '"' ? BETWEEN : BROKEN});
            case BETWEEN: return begin(encoding, byte);
            case UTF8: return (byte & 0xC0) == 0x80 ? narrow(byte & 0x3F) : fail();
            case ESCAPE: return byte == '/' && encoding == Encoding::SPARING ? fail() : escape(byte);
            case HEX: {
                const Id c = hex_digit(byte) < 16 ? narrow(hex_digit(byte)) : fail();
                return encoding == Encoding::SPARING && c >= PRINTABLE.first && c <= PRINTABLE.last ? fail() : c;
            }
            case PAIR: return pair(byte);
            default: return fail();
        }
    }

    // A superset of the bytes that continue the partial character.
    Chars next_bytes() const {
        static constexpr Chars ESCAPES = Chars::of("\"\\/bfnrtu"), HEX_DIGITS = Chars::of("0123456789abcdefABCDEF");
        if (phase == UTF8) return {{}, true};
        return phase == ESCAPE ? ESCAPES : phase == HEX ? HEX_DIGITS : ESCAPES | HEX_DIGITS;
    }

    // The smallest range that covers all code points which the partial character can become.
    Range block() const {
        if (phase == ESCAPE) return {0, LAST_CHAR};
        return {value, std::min(value | (phase == PAIR ? 0x3FF : open_bits()), LAST_CHAR)};
    }

    // The ranges of code points that the partial character can become. An unused range has first > last.
    std::array<Range, 5> candidates(Encoding encoding) const {
        constexpr Range unused{1, 0};
        const Range own = block(), high{std::max(own.first, SURROGATES.first), std::min(own.last, LAST_HIGH)};
        const Range paired =
            phase == HEX && high.first <= high.last ? Range{astral(high.first), astral(high.last) | 0x3FF} : unused;
        if (encoding != Encoding::SPARING) return {{own, paired, unused, unused, unused}};
        const Range below{own.first, std::min(own.last, PRINTABLE.first - 1)},
            above{std::max(own.first, PRINTABLE.last + 1), own.last};
        return {{below, above, paired, phase == ESCAPE ? Range{'"', '"'} : unused,
                 phase == ESCAPE ? Range{'\\', '\\'} : unused}};
    }

    // Moves a partial character to a canonical block, so that equivalent states merge. Returns false, and changes
    // nothing, unless all continuation bytes or hex digits are valid from here.
    bool forget(Encoding encoding) {
        const Range own = block();
        if (encoding == Encoding::SPARING && own.first <= PRINTABLE.last) return false;
        const bool whole_block = (phase == UTF8 || phase == HEX) && own.last - own.first == open_bits();
        if (!whole_block || (own.first <= SURROGATES.last && own.last >= SURROGATES.first)) return false;
        value = 0x40000;
        return true;
    }

  private:
    static constexpr Id LAST_HIGH = 0xDBFF;
    static constexpr Range PRINTABLE{' ', '~'};

    static Id astral(Id high) { return 0x10000 + ((high - SURROGATES.first) << 10); }

    static Id hex_digit(uint8_t byte) {
        if (byte >= '0' && byte <= '9') return byte - '0';
        return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'f' ? (byte | 0x20) - 'a' + 10 : NONE;
    }

    Id bits_per_byte() const { return phase == UTF8 ? 6 : 4; }
    Id open_bits() const { return (Id{1} << (bits_per_byte() * left)) - 1; }
    Id become(Decoder next) { return *this = next, NONE; }
    Id fail() { return become({0, BROKEN}); }
    Id emit(Id c) { return *this = {}, c; }

    Id begin(Encoding encoding, uint8_t byte) {
        if (encoding != Encoding::TEXT) {
            if (byte == '"') return become({0, CLOSED});
            if (byte == '\\') return become({0, has_escapes(encoding) ? ESCAPE : BROKEN});
            if (byte < 0x20) return fail();
        }
        if (byte < 0x80) return byte;
        if (byte < 0xC2 || byte > 0xF4) return fail();
        if (byte < 0xE0) return become({Id(byte & 0x1F) << 6, UTF8, 1});
        if (byte < 0xF0) return become({std::max<Id>(Id(byte & 0x0F) << 12, 0x800), UTF8, 2});
        return become({std::max<Id>(Id(byte & 0x07) << 18, 0x10000), UTF8, 3});
    }

    Id narrow(Id digit) {
        const Id lowest = value, block = value & ~open_bits();
        --left;
        value = block | digit << (bits_per_byte() * left);
        if (value < lowest || value > LAST_CHAR) return fail();  // overlong, or past Unicode
        if (left) return NONE;
        if (value < SURROGATES.first || value > SURROGATES.last) return emit(value);
        return phase == HEX && value <= LAST_HIGH ? become({astral(value), PAIR, 6}) : fail();
    }

    Id escape(uint8_t byte) {
        switch (byte) {
            case '"':
            case '\\':
            case '/': return emit(byte);
            case 'b': return emit('\b');
            case 'f': return emit('\f');
            case 'n': return emit('\n');
            case 'r': return emit('\r');
            case 't': return emit('\t');
            case 'u': return become({0, HEX, 4});
            default: return fail();
        }
    }

    // The start of a low surrogate, from `\udc` to `\udf`.
    Id pair(uint8_t byte) {
        const Id digit = hex_digit(byte);
        if (left == 3) return digit >= 12 && digit < 16 ? become({value | (digit - 12) << 8, HEX, 2}) : fail();
        const bool expected = left == 6 ? byte == '\\' : left == 5 ? byte == 'u' : digit == 13;
        return expected ? become({value, PAIR, uint8_t(left - 1)}) : fail();
    }
};

}  // namespace mw
