// Go's own server and resolver.
package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/user"
)

func world(reply http.ResponseWriter, _ *http.Request) error {
	name, nameError := os.Hostname()
	listener, listenError := net.Listen("tcp", name+":0")
	self, userError := user.Current()
	folder, folderError := os.Getwd()
	key, keyError := os.ReadFile("/etc/certs/key")
	note, noteError := os.ReadFile("/run/app/note")
	_, services, dnsError := net.LookupSRV("mongodb", "tcp", "db.test")
	for _, err := range []error{nameError, listenError, userError, folderError, keyError, noteError, dnsError} {
		if err != nil {
			return err
		}
	}
	fmt.Fprint(reply, self.Username, " ", os.Getenv("HOME"), " ", folder)
	fmt.Fprintf(reply, " %s %s %v", key, note, *services[0])
	return listener.Close()
}

func fetch(reply http.ResponseWriter, _ *http.Request) error {
	page, err := http.Get("https://files.test/")
	if err != nil {
		return err
	}
	defer page.Body.Close()
	_, err = io.Copy(reply, page.Body)
	return err
}

func refuse(reply http.ResponseWriter, _ *http.Request) error {
	reply.WriteHeader(http.StatusRequestEntityTooLarge)
	_, err := io.WriteString(reply, "too large")
	return err
}

func echo(reply http.ResponseWriter, request *http.Request) error {
	body, err := io.ReadAll(request.Body)
	key := request.Header.Get("X-API-Key")
	fmt.Fprintf(reply, "%s %s %s %x", request.Method, request.RequestURI, key, sha256.Sum256(body))
	return err
}

func main() {
	type handler func(http.ResponseWriter, *http.Request) error
	routes := map[string]handler{"/world": world, "/fetch": fetch, "/refuse": refuse, "/": echo}
	for path, handle := range routes {
		handle := handle
		http.HandleFunc(path, func(reply http.ResponseWriter, request *http.Request) {
			reply.Header()["X-API-Version"] = []string{"1"}
			if err := handle(reply, request); err != nil {
				http.Error(reply, err.Error(), http.StatusInternalServerError)
			}
		})
	}
	log.Fatal(http.ListenAndServe("localhost:8000", nil))
}
