% Integrates a ripple over a square.
[x, y] = meshgrid(linspace(-8, 8, 3500));
r = hypot(x, y);
disp(mean(mean(sin(r) .* exp(-r / 4))));
