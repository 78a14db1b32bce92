// Counts the sites that a random walk visits.
#include <cstdint>
#include <iostream>
#include <random>
#include <unordered_map>

int main() {
    std::mt19937 random(1);
    std::unordered_map<uint64_t, int> visits;
    uint64_t site = 0;
    for (int step = 0; step < 7'000'000; step++) {
        uint64_t axis = uint64_t{1} << (16 * (random() % 4));
        visits[site += random() % 2 ? axis : -axis]++;
    }
    std::cout << visits.size() << '\n';
}
