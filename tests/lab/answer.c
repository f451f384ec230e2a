// answer [-r] NAME tcp/ADDRESS/PORT udp/ADDRESS/PORT sctp/ADDRESS/PORT ...
//
// Replies NAME to every connection and datagram, so that a test can tell who got its traffic.
// A port that is taken ends it, as it would any daemon; with -r it waits for the port instead.
#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int open_port(const char *spec) {
  char protocol[5], host[INET6_ADDRSTRLEN];
  unsigned short port;
  if (sscanf(spec, "%4[a-z]/%45[^/]/%hu", protocol, host, &port) != 3) exit(2);

  struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
  struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
  int is_v4 = inet_pton(AF_INET, host, &v4.sin_addr), is_stream = strcmp(protocol, "udp") != 0, on = 1;
  if (!is_v4 && !inet_pton(AF_INET6, host, &v6.sin6_addr)) exit(2);

  int number = strcmp(protocol, "sctp") == 0 ? IPPROTO_SCTP : 0;
  int fd = socket(is_v4 ? AF_INET : AF_INET6, is_stream ? SOCK_STREAM : SOCK_DGRAM, number);
  if (is_stream) setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  int failed = is_v4 ? bind(fd, (struct sockaddr *)&v4, sizeof v4) : bind(fd, (struct sockaddr *)&v6, sizeof v6);
  if (failed || (is_stream && listen(fd, 16))) {
    perror(spec);
    close(fd);
    return -1;
  }
  return fd;
}

static void reply(int fd, int is_stream, const char *name) {
  if (is_stream) {
    int connection = accept(fd, NULL, NULL);
    send(connection, name, strlen(name), MSG_NOSIGNAL);
    close(connection);
    return;
  }
  struct sockaddr_storage peer;
  socklen_t size = sizeof peer;
  char byte;
  recvfrom(fd, &byte, 1, 0, (struct sockaddr *)&peer, &size);
  sendto(fd, name, strlen(name), 0, (struct sockaddr *)&peer, size);
}

static void leave(int signal) { _exit(0); }

int main(int argc, char **argv) {
  int retry = argc > 1 && strcmp(argv[1], "-r") == 0, count = argc - retry - 2;
  if (count < 0) return 2;
  const char *name = argv[retry + 1];
  char **specs = argv + retry + 2;
  signal(SIGTERM, leave);  // PID 1 of a container ignores a signal that it has no handler for

  struct pollfd ports[count + 1];
  for (int i = 0; i < count; i++) {
    ports[i].events = POLLIN;
    while ((ports[i].fd = open_port(specs[i])) < 0) {
      if (!retry) return 1;
      sleep(1);
    }
  }
  while (poll(ports, count, -1) >= 0)
    for (int i = 0; i < count; i++)
      if (ports[i].revents) reply(ports[i].fd, specs[i][0] != 'u', name);
  return 1;
}
