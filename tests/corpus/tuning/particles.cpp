// Keeps the particles that fall inside a sphere.
#include <iostream>
#include <random>
#include <vector>

struct Particle { double x, y, z, mass; };

int main() {
    std::mt19937_64 random(1);
    std::uniform_real_distribution<> place(-1, 1);
    std::vector<Particle> inside;
    for (int i = 0; i < 20'000'000; i++) {
        Particle p{place(random), place(random), place(random), 1};
        if (p.x * p.x + p.y * p.y + p.z * p.z < 1) inside.push_back(p);
    }
    std::cout << inside.size() << '\n';
}
