! Heat spreads through a cube.
program heat
  implicit none
  integer, parameter :: n = 280
  real(8), allocatable :: now(:, :, :), next(:, :, :), rate(:, :, :)
  integer :: step

  allocate (now(n, n, n), next(n, n, n), rate(n, n, n))
  call random_number(now)
  rate = 0.1d0
  next = now
  do step = 1, 3
    next(2:n-1, :, :) = now(2:n-1, :, :) &
      + rate(2:n-1, :, :) * (now(1:n-2, :, :) - 2 * now(2:n-1, :, :) + now(3:n, :, :))
    now = next
  end do
  print *, maxval(now)
end program
