#include "lockstep/io/json.hpp"

#include <string>

#include "support/errors.hpp"

namespace json_test {

using namespace lockstep;
using detail::io::json_string;
using detail::io::JsonReader;

bool is_valid(const std::string& text) {
  try {
    JsonReader json(text);
    json.skip();
    json.finish();
    return true;
  } catch (const CheckpointError&) {
    return false;
  }
}

std::string decoded(const std::string& text) { return JsonReader(text).string(); }

TEST_CASE("the JSON reader accepts all of the grammar") {
  for (const char* text :
       {"0", "-0", "-1.25e+10", "1E-400", "123456789012345678901234567890", "true", "false", "null",
        "\"\"", "[]", "{}", " \t\r\n[ [ ] , { } ,\n1 ]\n", R"({"":{"a":[null,{"b":"}"}]},"c" : 2})",
        "\"\x7f\"", R"("\ud800")"}) {
    CHECK_MESSAGE(is_valid(text), std::string(text));
  }
}

TEST_CASE("the JSON reader refuses what is outside the grammar") {
  for (const char* text :
       {"", "01", "+1", "1.", ".5", "1e", "-", "NaN", "tru", "nulll", "[1,]", "[,1]", "[1 2]", "[",
        "[[]1]", "[}", "{,}", R"({"a":1,})", R"({"a" 1})", "{a:1}", "'a'", "\"a", "\"\n\"",
        R"("\x")", R"("\u12")", R"("\u+123")", "\"\\", "1 2", "\f1",
        // Not UTF-8: a stray continuation, an overlong slash, a surrogate, past U+10FFFF, cut off.
        "\"\x80\"", "\"\xc0\xaf\"", "\"\xed\xa0\x80\"", "\"\xf4\x90\x80\x80\"", "\"\xe2\x82\""}) {
    CHECK_MESSAGE(!is_valid(text), std::string(text));
  }
}

TEST_CASE("escapes and surrogate pairs become UTF-8") {
  CHECK(decoded(R"("\"\\\/\b\f\n\r\t")") == "\"\\/\b\f\n\r\t");
  CHECK(decoded(R"("\u0041\u00e9\u20AC\uD83D\ude00")") == "Aé€😀");
  CHECK(decoded(R"("a\u0000b")") == std::string("a\0b", 3));
  CHECK(decoded(R"("\ud83d\u0041\ude00")") ==
        "\xef\xbf\xbd"
        "A\xef\xbf\xbd");
}

TEST_CASE("any UTF-8 text survives being written as JSON") {
  std::string text = "é€😀";
  for (int code = 0; code < 128; ++code) text += static_cast<char>(code);
  CHECK(decoded(json_string(text)) == text);
  CHECK(json_string("a\"\\\n\x1f") == R"("a\"\\\u000a\u001f")");
  test::check_error<CheckpointError>([] { json_string("caf\xe9"); }, {"caf", "not UTF-8"});
}

TEST_CASE("JSON may be nested 128 deep and no deeper") {
  CHECK(is_valid(std::string(128, '[') + std::string(128, ']')));
  CHECK(!is_valid(std::string(129, '[') + std::string(129, ']')));
  const std::string abyss(1'000'000, '[');
  test::check_error<CheckpointError>([&] { JsonReader(abyss).skip(); }, {"more than 128 deep"});
}

}  // namespace json_test
