// Reads settings, with as much of the standard library as such a program takes in.
#include <filesystem>
#include <fstream>
#include <future>
#include <map>
#include <ranges>
#include <regex>

std::map<std::string, std::string> settings(const std::filesystem::path &path) {
    std::map<std::string, std::string> found;
    std::ifstream file(path);
    std::regex setting(R"((\w+)=(.*))");
    std::smatch match;
    for (std::string line; std::getline(file, line);)
        if (std::regex_match(line, match, setting)) found[match[1]] = match[2];
    return found;
}
