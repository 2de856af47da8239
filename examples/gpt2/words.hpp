#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

// Cuts text into the words that GPT-2 encodes one at a time.
namespace gpt2 {

/// Returns GPT-2's pattern. A word is an English contraction; or a run of letters, of digits or of
/// other signs, with the space before it; or a run of white space.
inline std::string word_pattern() {
  // Hugging Face's tokenizer knows Unicode 16, and PCRE2 10.42 only Unicode 14. The ranges are the
  // letters and digits that were added in between.
  const std::string letter =
      R"(\p{L}\x{1C89}-\x{1C8A}\x{A7CB}-\x{A7CD}\x{A7DA}-\x{A7DC}\x{105C0}-\x{105F3})"
      R"(\x{10D4A}-\x{10D65}\x{10D6F}-\x{10D85}\x{10EC2}-\x{10EC4}\x{1123F}-\x{11240})"
      R"(\x{11380}-\x{11389}\x{1138B}\x{1138E}\x{11390}-\x{113B5}\x{113B7}\x{113D1}\x{113D3})"
      R"(\x{11BC0}-\x{11BE0}\x{11F02}\x{11F04}-\x{11F10}\x{11F12}-\x{11F33}\x{1342F})"
      R"(\x{13441}-\x{13446}\x{13460}-\x{143FA}\x{16100}-\x{1611D}\x{16D40}-\x{16D6C}\x{18CFF})"
      R"(\x{1B132}\x{1B155}\x{1DF25}-\x{1DF2A}\x{1E030}-\x{1E06D}\x{1E4D0}-\x{1E4EB})"
      R"(\x{1E5D0}-\x{1E5ED}\x{1E5F0}\x{2B739}\x{2EBF0}-\x{2EE5D}\x{31350}-\x{323AF})";
  const std::string digit =
      R"(\p{N}\x{10D40}-\x{10D49}\x{116D0}-\x{116E3}\x{11BF0}-\x{11BF9}\x{11F50}-\x{11F59})"
      R"(\x{16130}-\x{16139}\x{16D70}-\x{16D79}\x{1CCF0}-\x{1CCF9}\x{1D2C0}-\x{1D2D3})"
      R"(\x{1E4F0}-\x{1E4F9}\x{1E5F1}-\x{1E5FA})";
  // PCRE2's \s would also take U+180E, which Unicode no longer counts as white space.
  const std::string space = R"(\t-\r\x{85}\p{Z})";
  return "'s|'t|'re|'ve|'m|'ll|'d| ?[" + letter + "]+| ?[" + digit + "]+| ?[^" + space + letter +
         digit + "]+|[" + space + "]+(?![^" + space + "])|[" + space + "]+";
}

[[noreturn]] inline void fail_in_pcre2(int code) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(code, message, sizeof message);
  throw std::runtime_error(std::string("PCRE2 cannot split text into words: ") +
                           reinterpret_cast<const char*>(message));
}

inline const pcre2_code* compiled_word_pattern() {
  static const pcre2_code* const compiled = [] {
    const std::string pattern = word_pattern();
    int error = 0;
    PCRE2_SIZE offset = 0;
    pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(),
                                     PCRE2_UTF | PCRE2_ANCHORED, &error, &offset, nullptr);
    if (code == nullptr) fail_in_pcre2(error);
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // If this fails, PCRE2 interprets the pattern.
    return code;
  }();
  return compiled;
}

/// Calls `visit(word)` for each word of `text`, which must be valid UTF-8.
template <class Visit>
void for_each_word(std::string_view text, const Visit& visit) {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  while (!text.empty()) {
    // PCRE2's own check of the UTF-8 would read all the rest of the text for every word.
    const int found =
        pcre2_match(compiled_word_pattern(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                    0, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (found < 0) fail_in_pcre2(found);
    const std::size_t size = pcre2_get_ovector_pointer(match.get())[1];
    visit(text.substr(0, size));
    text.remove_prefix(size);
  }
}

}  // namespace gpt2
