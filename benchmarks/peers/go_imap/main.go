// Forward a mailbox to a webhook with go-imap and go-message. Stores nothing and signs nothing.
package main

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"runtime/debug"
	"sync"

	"github.com/emersion/go-imap"
	"github.com/emersion/go-imap/client"
	_ "github.com/emersion/go-message/charset"
	"github.com/emersion/go-message/mail"
)

const goroutines = 16

type object = map[string]any

type account struct {
	Host, Username, Password string
	Port                     int
	CAFile                   string `json:"ca_file"`
}

var (
	wholeMail = &imap.BodySectionName{Peek: true}
	webhook   = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: goroutines}}
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func addresses(header mail.Header, key string) []object {
	found := []object{}
	for _, each := range must(header.AddressList(key)) {
		found = append(found, object{"address": each.Address, "name": each.Name})
	}
	return found
}

func describe(message *imap.Message, scratch *bytes.Buffer) object {
	reader := must(mail.CreateReader(message.GetBody(wholeMail)))
	bodies := map[string]string{}
	attachments := []object{}
	for {
		part, err := reader.NextPart()
		if err == io.EOF {
			break
		}
		check(err)
		scratch.Reset()
		must(scratch.ReadFrom(part.Body))
		switch header := part.Header.(type) {
		case *mail.InlineHeader:
			contentType, _, _ := header.ContentType()
			bodies[contentType] += scratch.String()
		case *mail.AttachmentHeader:
			contentType, _, _ := header.ContentType()
			digest := sha256.Sum256(scratch.Bytes())
			attachments = append(attachments, object{
				"filename":     must(header.Filename()),
				"content_type": contentType,
				"size":         scratch.Len(),
				"sha256":       hex.EncodeToString(digest[:]),
				"content_id":   header.Get("Content-Id"),
				"inline":       false,
			})
		}
	}
	header := reader.Header
	return object{
		"subject":     must(header.Subject()),
		"from":        addresses(header, "From"),
		"to":          addresses(header, "To"),
		"cc":          addresses(header, "Cc"),
		"bcc":         addresses(header, "Bcc"),
		"reply_to":    addresses(header, "Reply-To"),
		"sender":      header.Get("Sender"),
		"message_id":  header.Get("Message-Id"),
		"in_reply_to": header.Get("In-Reply-To"),
		"references":  must(header.MsgIDList("References")),
		"date":        must(header.Date()),
		"text":        bodies["text/plain"],
		"html":        bodies["text/html"],
		"attachments": attachments,
		"uid":         message.Uid,
		"flags":       message.Flags,
		"size":        message.Size,
	}
}

func forward(messages <-chan *imap.Message, mailbox *imap.MailboxStatus, url string) {
	var scratch bytes.Buffer
	encoder := json.NewEncoder(&scratch)
	encoder.SetEscapeHTML(false)
	for message := range messages {
		data := describe(message, &scratch)
		data["mailbox"], data["uid_validity"] = mailbox.Name, mailbox.UidValidity
		scratch.Reset()
		check(encoder.Encode(object{"event_type": "imap.message_received", "data": data}))
		response := must(webhook.Post(url, "application/json", bytes.NewReader(scratch.Bytes())))
		check(response.Body.Close())
		if response.StatusCode >= 300 {
			log.Fatalf("The webhook answered %d.", response.StatusCode)
		}
	}
}

func logIn(to account) *client.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(to.CAFile)))
	address := fmt.Sprintf("%s:%d", to.Host, to.Port)
	connection := must(client.DialTLS(address, &tls.Config{RootCAs: roots}))
	check(connection.Login(to.Username, to.Password))
	return connection
}

func main() {
	// So little stays alive that the collector would otherwise run every few dozen mails.
	debug.SetGCPercent(800)
	var job struct {
		Accounts []account
		URLs     []string
	}
	check(json.Unmarshal(must(os.ReadFile("job.json")), &job))
	connection := logIn(job.Accounts[0])
	mailbox := must(connection.Select("INBOX", true))

	messages := make(chan *imap.Message, 4*goroutines)
	var running sync.WaitGroup
	running.Add(goroutines)
	for i := 0; i < goroutines; i++ {
		go func() {
			defer running.Done()
			forward(messages, mailbox, job.URLs[0])
		}()
	}
	items := []imap.FetchItem{imap.FetchUid, imap.FetchFlags, imap.FetchRFC822Size, wholeMail.FetchItem()}
	check(connection.Fetch(must(imap.ParseSeqSet("1:*")), items, messages))
	running.Wait()
	check(connection.Logout())
}
